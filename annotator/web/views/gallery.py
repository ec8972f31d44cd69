"""The gallery page: thumbnails, filtered by state and name."""

from flask import render_template, request
from pydantic import BaseModel, Field

from annotator.review.gallery import get_gallery_page
from annotator.web.access import Role, require_role
from annotator.web.context import create_project_blueprint, get_home, get_project

blueprint = create_project_blueprint("gallery", __name__)


class GalleryQuery(BaseModel):
    show: str = "all"
    search: str = Field("", max_length=500)
    after: int = Field(0, ge=0, lt=2**63)


@blueprint.get("/gallery")
@require_role(Role.MEMBER)
def show_page() -> str:
    query = GalleryQuery.model_validate(request.args.to_dict())
    cards, has_next_page = get_gallery_page(
        get_home(), get_project(), query.show, query.search.strip(), query.after
    )
    return render_template("gallery.html", cards=cards, has_next_page=has_next_page, query=query)
