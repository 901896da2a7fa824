"""`depute users`: the accounts of the web console and the HTTP API."""

import argparse
import json

from depute.sdk.settings.levels import find_homes
from depute.web.accounts import PERMISSIONS, Accounts


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action="list", json=False)
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    add = actions.add_parser("add", help="Make a user, and print their token")
    add.add_argument("--can", required=True, metavar=",".join(PERMISSIONS), help="permissions")
    revoke = actions.add_parser("revoke", help="End a user's token and sign out their browsers")
    for each in (add, revoke):
        each.add_argument("name", metavar="NAME")
    listing = actions.add_parser("list", help="List the users")
    listing.add_argument("--json", action="store_true", help="print one JSON document")
    for each in (add, revoke, listing):
        each.add_argument("-C", help=argparse.SUPPRESS)  # users belong to no workspace


async def main(args: argparse.Namespace) -> int:
    accounts = Accounts(find_homes()[0])
    if args.action == "add":
        token = accounts.add(args.name, args.can.split(","))
        print(f"Added {args.name}. Their token is shown only this once: {token}")
    elif args.action == "revoke":
        accounts.revoke(args.name)
        print(f"Revoked {args.name}. Their sessions are kept.")
    elif args.json:
        users = accounts.users.values()
        rows = [{"name": user.name, "can": user.can, "revoked": not user.active} for user in users]
        print(json.dumps({"users": rows}))
    else:
        width = max(map(len, accounts.users))
        for name, user in accounts.users.items():
            print(f"{name:{width}}  {','.join(user.can) if user.active else 'revoked'}")
    return 0
