# Copy this to .github/workflows/, and set the repository variable DEPUTE_GIT_URL and the secret
# ANTHROPIC_API_KEY. It has not been run on GitHub; review.py is tested with a scripted model.
name: Review
on: pull_request
permissions:
  contents: read
jobs:
  review:
    runs-on: ubuntu-latest
    # Pull requests from forks get no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Install depute outside the pull request's tree
        working-directory: ${{ runner.temp }}
        env:
          DEPUTE_GIT_URL: ${{ vars.DEPUTE_GIT_URL }}
        run: |
          git clone --depth 1 "$DEPUTE_GIT_URL" depute
          python3 -m venv venv
          venv/bin/pip install --quiet ./depute
      - name: Review
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          "$RUNNER_TEMP/venv/bin/python" "$RUNNER_TEMP/depute/examples/review.py" "$BASE" >> "$GITHUB_STEP_SUMMARY"
