"""The `token` commands."""

import sys
from typing import Annotated

import typer

from annotator.cli.common import HomeOption, JsonOption, print_json, print_table

app = typer.Typer(help="Create, list and revoke tokens for the HTTP API.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="The token's name, such as that of its script.")]


@app.command("create")
def create_token(
    name: NameArgument,
    user: Annotated[str, typer.Option(help="The user whose rights the token has.")] = "owner",
    days: Annotated[
        int | None, typer.Option(help="The days until it expires. Default: no expiry.")
    ] = None,
    home_directory: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a token for the HTTP API, and print it. It cannot be shown again."""
    from annotator.projects.api_tokens import create_api_token
    from annotator.storage.home import Home

    secret = create_api_token(Home(home_directory), name, user, days)
    if as_json:
        return print_json({"name": name, "user": user, "token": secret})
    print(
        f"This token has the rights of '{user}', and is shown only once. Send it in the header "
        "`Authorization: Bearer TOKEN`. The server describes its API at /api-docs.",
        file=sys.stderr,
    )
    print(secret)


@app.command("list")
def list_tokens(home_directory: HomeOption = None, as_json: JsonOption = False) -> None:
    """List the tokens, without their secrets."""
    from annotator.projects.api_tokens import list_api_tokens
    from annotator.storage.home import Home

    tokens = list_api_tokens(Home(home_directory))
    if as_json:
        return print_json(tokens)
    rows = (
        [
            token.name,
            token.user,
            token.created_at.date(),
            token.expires_at and token.expires_at.date(),
        ]
        for token in tokens
    )
    print_table(["name", "user", "created", "expires"], rows)


@app.command("revoke")
def revoke_token(name: NameArgument, home_directory: HomeOption = None) -> None:
    """Revoke a token. A running server refuses its next request."""
    from annotator.projects.api_tokens import revoke_api_token
    from annotator.storage.home import Home

    revoke_api_token(Home(home_directory), name)
    print(f"The token '{name}' is revoked.")
