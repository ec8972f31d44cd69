"""The kinds of job. Handlers are imported on first use, so this module loads none."""

from dataclasses import dataclass


@dataclass(frozen=True)
class JobSpec:
    title: str  # shown on the project page
    handler_path: (
        str | None
    )  # "module:class" of a `JobHandler`; None: it runs in the foreground only
    # Such jobs run in the model worker, one at a time. The others run in the server's threads.
    uses_model: bool = False
    # A client waits for such a job, so it runs in the prediction worker, beside any round.
    is_prediction: bool = False
    outputs_pixels: bool = False  # a new redaction discards its download

    @property
    def needs_worker(self) -> bool:
        return self.uses_model or self.is_prediction


JOBS = {
    "round": JobSpec("Round", "annotator.rounds.jobs:RoundJob", uses_model=True),
    "propose": JobSpec("Proposals", "annotator.rounds.jobs:ProposeJob", uses_model=True),
    "predict": JobSpec("Mask", "annotator.rounds.prediction_job:PredictJob", is_prediction=True),
    "import": JobSpec("Import", "annotator.datasets.importing.job:ImportJob"),
    "export": JobSpec(
        "Data set", "annotator.datasets.exporting.job:ExportJob", outputs_pixels=True
    ),
    "classes": JobSpec("Classes", "annotator.classes.job:ClassChangeJob"),
    "report": JobSpec("Report", "annotator.analysis.jobs:ReportJob", outputs_pixels=True),
    "evaluate": JobSpec("Evaluation", None),
    "label-check": JobSpec("Label check", None),
    "model-export": JobSpec("Model export", None),
    "model-import": JobSpec("Model import", None),
    "measurements": JobSpec("Measurements", "annotator.analysis.jobs:MeasurementJob"),
    "audit": JobSpec("Audit trail", "annotator.analysis.jobs:AuditTrailJob"),
}
