"""The Classes page. A change is previewed by one job, and then applied by another."""

from typing import Literal

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, Field, JsonValue

from annotator.classes.change import ClassChange, split_class_names
from annotator.classes.preview import ClassChangeReport
from annotator.jobs.records import list_jobs
from annotator.storage.class_version import ClassesChangedError
from annotator.utils.errors import InvalidValueError, UserError
from annotator.web.access import Role, require_role
from annotator.web.context import create_project_blueprint, get_home, get_project
from annotator.web.views.jobs import serialize_job, submit_user_job

blueprint = create_project_blueprint("classes", __name__)

JOB_KIND = "classes"


class ChangeForm(BaseModel):
    action: Literal["add", "rename", "merge", "split"]
    names: list[str] = Field(max_length=255)
    new_names: list[str] = Field(max_length=255)
    class_revision: int
    is_confirmed: bool = False

    def build_change(self) -> ClassChange:
        is_list = self.action in ("add", "split")
        new_names = split_class_names(self.new_names) if is_list else tuple(self.new_names)
        return ClassChange(action=self.action, names=tuple(self.names), new_names=new_names)


@blueprint.get("/classes")
@require_role(Role.OWNER)
def show_page(form: ChangeForm | None = None, error: UserError | None = None) -> str:
    jobs = list_jobs(get_home(), get_project())
    job = next((j for j in jobs if (j.id, j.kind) == (request.args.get("job"), JOB_KIND)), None)
    return render_template(
        "classes.html",
        job=job and serialize_job(job),
        job_revision=job and job.parameters.get("class_revision"),
        report=ClassChangeReport.model_validate(job.result) if job and job.result else None,
        form=form,
        error=error,
        invalid_field=error.parameter if isinstance(error, InvalidValueError) else None,
    )


@blueprint.post("/classes")
@require_role(Role.OWNER)
def submit_change() -> ResponseReturnValue:
    lists = {name: request.form.getlist(name) for name in ("names", "new_names")}
    form = ChangeForm.model_validate({**request.form.to_dict(), **lists})
    parameters: dict[str, JsonValue] = {
        "change": form.build_change().model_dump(mode="json"),
        "class_revision": form.class_revision,
        "dry_run": not form.is_confirmed and form.action != "rename",
    }
    try:
        job = submit_user_job(JOB_KIND, parameters)
    except InvalidValueError as error:
        return show_page(form, error), 422
    except ClassesChangedError as error:
        return show_page(None, error), 409
    return redirect(url_for(".show_page", job=job.id))
