# A depute worker. NOT RUN: this file has never been built, since no Docker was at hand.
FROM python:3.13-slim-trixie

# Add the compilers and tools that your agents' commands need.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git ripgrep \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir '/source[remote]' && rm -r /source

RUN useradd --create-home depute
USER depute
WORKDIR /home/depute
ENTRYPOINT ["depute", "worker"]
