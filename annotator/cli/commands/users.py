"""The `user` commands."""

from typing import Annotated, Literal

import typer

from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_json,
    print_table,
)

app = typer.Typer(help="Invite users, and manage their accounts.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="The user name.")]
RoleName = Literal["reviewer", "owner"]


def _print_invitation(name: str, invitation_url: str | None, as_json: bool) -> None:
    if as_json:
        return print_json({"name": name, "link": invitation_url})
    if invitation_url is None:
        return print(f"{name} can now see the project, and signs in as before.")
    print(f"Give {name} this link, with which they choose a password. It works once, for 7 days:")
    print(invitation_url)


@app.command("add")
def add_account(
    name: NameArgument,
    role: Annotated[
        RoleName, typer.Option(case_sensitive=False, help="The role of a new user.")
    ] = "reviewer",
    home_directory: HomeOption = None,
    project_names: Annotated[
        list[str] | None,
        typer.Option("--project", help="Repeatable. Required if the home has several projects."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Add a user to a project. A new user gets an invitation link to the server's last URL."""
    from annotator.projects.accounts import add_user, build_invitation_link
    from annotator.projects.repository import find_project
    from annotator.storage.home import Home

    home = Home(home_directory)
    if project_names:
        projects = [find_project(home, project_name) for project_name in project_names]
    else:
        projects = [find_project(home)]
    token = add_user(home, name, projects, role == "owner")
    _print_invitation(name, token and build_invitation_link(home, token), as_json)


@app.command("reset")
def reset_account(
    name: NameArgument, home_directory: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Revoke a user's password, sessions and API tokens, and print a link for a new password."""
    from annotator.projects.accounts import build_invitation_link, reset_password
    from annotator.storage.home import Home

    home = Home(home_directory)
    _print_invitation(name, build_invitation_link(home, reset_password(home, name)), as_json)


@app.command("disable")
def disable_account(name: NameArgument, home_directory: HomeOption = None) -> None:
    """Sign a user out, and block their access to every project. Their verdicts stay."""
    from annotator.projects.accounts import set_disabled
    from annotator.storage.home import Home

    set_disabled(Home(home_directory), name, True)
    print(f"{name} is disabled.")


@app.command("enable")
def enable_account(name: NameArgument, home_directory: HomeOption = None) -> None:
    """Let a disabled account sign in again."""
    from annotator.projects.accounts import set_disabled
    from annotator.storage.home import Home

    set_disabled(Home(home_directory), name, False)
    print(f"{name} is enabled.")


@app.command("role")
def change_role(name: NameArgument, role: RoleName, home_directory: HomeOption = None) -> None:
    """Make a user a reviewer or an owner, in all their projects."""
    from annotator.projects.accounts import set_role
    from annotator.storage.home import Home

    set_role(Home(home_directory), name, role == "owner")
    print(f"{name}'s role is {role}.")


@app.command("remove")
def remove_from_project(
    name: NameArgument, home_directory: HomeOption = None, project_name: ProjectOption = None
) -> None:
    """Remove a user from one project. Their verdicts stay."""
    from annotator.projects.membership import remove_member

    home, project = open_project(home_directory, project_name)
    remove_member(home, project, name)
    print(f"{name} is not a member of {project.name}.")


@app.command("list")
def list_accounts(home_directory: HomeOption = None, as_json: JsonOption = False) -> None:
    """List all users, with their projects."""
    from annotator.projects.accounts import list_users
    from annotator.storage.home import Home

    header = ["name", "role", "account", "projects", "suspended"]
    rows = [
        (
            user.name,
            user.role,
            user.account_status,
            ["all"] if user.is_home_owner else [project.name for project in user.active_projects],
            [project.name for project in user.projects if project not in user.active_projects],
        )
        for user in list_users(Home(home_directory))
    ]
    if as_json:
        return print_json([dict(zip(header, row, strict=True)) for row in rows])
    print_table(header, ([*row[:3], ", ".join(row[3]), ", ".join(row[4])] for row in rows))
