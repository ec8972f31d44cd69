// The upload page: send the files, import them together, and show the import's plan.

import { callApi, describeError } from "./api.js";
import { getElement } from "./dom.js";
import { cancelJob, showJobProgress, waitForJob } from "./jobs.js";

const CONCURRENT_REQUESTS = 3;
const MAX_EXAMPLES = 3;

const form = getElement("upload");
const progressBar = getElement("upload-progress");
let pendingPath = null; // of the upload whose files are being sent

function getChosenFiles() {
  return [...form.querySelectorAll("[data-part]")]
    .flatMap((input) =>
      [...input.files].map((file) => ({
        file,
        part: input.dataset.part,
        name: file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name,
      })),
    )
    .filter(({ name }) => !/(^|\/)\./.test(name));
}

function getFormOptions() {
  const { no_test: noTest, ...options } = Object.fromEntries(
    [...new FormData(form)].filter(([, value]) => typeof value === "string" && value.trim()),
  );
  const directoryName = getElement("photo-folder").files[0]?.webkitRelativePath.split("/")[0];
  return { test: noTest ? false : null, directory_name: directoryName, ...options };
}

function showMessage(text, isWarning = false) {
  getElement("upload-message").textContent = text;
  getElement("upload-message").classList.toggle("warning", isWarning);
}

function appendDiagnostics(kind, diagnostics) {
  for (const { file, reason } of diagnostics) {
    const line = document.createElement("li");
    line.textContent = `${kind}: ${file}: ${reason}`;
    line.classList.toggle("warning", kind === "Problem");
    getElement("findings").append(line);
  }
}

function showPatients(rows) {
  const body = getElement("patients").querySelector("tbody");
  body.replaceChildren();
  for (const cells of rows) {
    const row = body.insertRow();
    for (const cell of cells) row.insertCell().textContent = cell;
  }
  getElement("patients").hidden = !rows.length;
}

function showReport({ summary, noun, problems, notes, plan, dry_run: isDryRun }) {
  const splits = Object.entries(plan.splits).map(([split, count]) => `${split} ${count}`);
  const hasSplits = splits.length && noun === "photo";
  const text = hasSplits ? `${summary} Photos by split: ${splits.join(", ")}.` : summary;
  showMessage(text, getElement("findings").children.length + problems.length > 0);
  showPatients(
    plan.patients.map((patient) => [patient.name, patient.image_count, patient.splits.join(", ")]),
  );
  appendDiagnostics("Problem", problems);
  appendDiagnostics("Note", notes);
  const reported = new Set([...problems, ...notes].map(({ reason }) => reason));
  appendDiagnostics(
    "Skipped",
    plan.files
      .filter(({ role, reason }) => role === "skipped" && !reported.has(reason))
      .map(({ name, reason }) => ({ file: name, reason })),
  );
  getElement("onward").hidden = isDryRun;
}

function showDoubtfulGrouping({ reason, image_counts: imageCounts, levels }, options) {
  showMessage(`Nothing was added. ${reason}`, true);
  showPatients(Object.entries(imageCounts).map(([name, count]) => [name, count, "–"]));
  const choices = Object.entries(levels)
    .filter(([level]) => level > 1)
    .map(([level, names]) => {
      const examples = names.slice(0, MAX_EXAMPLES).join(", ");
      const label = `The patients are ${examples}${names.length > MAX_EXAMPLES ? ", …" : ""}`;
      return [label, { patient_level: Number(level) }];
    });
  choices.push(["Keep the patients as listed", { accept_patients: true }]);
  getElement("grouping-choices").replaceChildren(
    ...choices.map(([label, choice]) => {
      const button = document.createElement("button");
      button.type = "button";
      button.textContent = label;
      button.addEventListener("click", () => submitUpload({ ...options, ...choice }));
      return button;
    }),
  );
  getElement("single-patient").hidden = !options.patient_folders;
  getElement("single-patient").onsubmit = (event) => {
    event.preventDefault();
    const patient = getElement("single-patient-id").value;
    submitUpload({ ...options, patient_folders: false, patient });
  };
  getElement("grouping").hidden = false;
}

// Returns whether every file that the import could read was sent. Only the server can tell a photo
// from a mask, so one unsent file of either kind stops the import.
async function sendFiles(path) {
  let isComplete = true;
  const files = getChosenFiles();
  const queue = files.entries(); // shared by the workers
  const runWorker = async () => {
    for (const [index, { file, part, name }] of queue) {
      showMessage(`Sending ${index + 1} of ${files.length}`);
      progressBar.value = index / files.length;
      const query = new URLSearchParams({ name });
      try {
        await callApi(`${path}/${part}?${query}`, { method: "PUT", body: file, signal: null });
      } catch (error) {
        appendDiagnostics("Problem", [{ file: name, reason: `not sent. ${describeError(error)}` }]);
        if (!file.type.startsWith("video/")) isComplete = false;
      }
    }
  };
  await Promise.all(Array.from({ length: CONCURRENT_REQUESTS }, runWorker));
  return isComplete;
}

function setBusy(isBusy) {
  for (const button of form.querySelectorAll("button")) button.disabled = isBusy;
  progressBar.hidden = !isBusy;
}

async function followImport(job) {
  const cancelButton = getElement("upload-cancel");
  cancelButton.hidden = false;
  cancelButton.onclick = () => cancelJob(job).catch(() => {});
  try {
    const finishedJob = await waitForJob(job, (current) => {
      showMessage(current.message);
      showJobProgress(progressBar, current);
    });
    await cancelJob(job).catch(() => {}); // deletes the result, which names patients
    return finishedJob;
  } finally {
    cancelButton.hidden = true;
  }
}

function showOutcome({ status, message, result }, options) {
  if (status === "cancelled") {
    showMessage("The import was cancelled. Photos that it had already added stay.", true);
  } else if (status !== "succeeded") showMessage(message, true);
  else if (result.grouping) showDoubtfulGrouping(result.grouping, options);
  else {
    showReport(result);
    if (!result.problems.length && !result.dry_run) form.reset();
  }
}

// The server keeps nothing of a refused upload, so each attempt sends the files again.
async function submitUpload(options) {
  const path = `uploads/${crypto.randomUUID()}`;
  getElement("findings").replaceChildren();
  getElement("grouping").hidden = true;
  showPatients([]);
  setBusy(true);
  pendingPath = path;
  try {
    if (await sendFiles(path)) {
      showMessage(options.dry_run ? "Checking" : "Importing");
      progressBar.removeAttribute("value");
      const job = await callApi(path, { json: options });
      pendingPath = null; // the import goes on if the page is closed
      showOutcome(await followImport(job), options);
    } else {
      await callApi(path, { method: "DELETE" }).catch(() => {}); // else its idle timeout discards it
      showMessage(
        "Nothing was added: the files below were not sent. Try again, or leave them out.",
        true,
      );
    }
  } catch (error) {
    showMessage(describeError(error), true);
  }
  pendingPath = null;
  setBusy(false);
  getElement("upload-message").focus(); // the button that had the focus was disabled or hidden
  getElement("upload-message").scrollIntoView();
}

setBusy(false); // until now a click would only have reloaded the page
form.addEventListener("submit", (event) => {
  event.preventDefault();
  submitUpload({ ...getFormOptions(), dry_run: event.submitter?.id === "preview" });
});
form.addEventListener("change", () => {
  getElement("grouping").hidden = true; // its choices were for the earlier files and options
});
addEventListener("pagehide", () => {
  if (pendingPath) callApi(pendingPath, { method: "DELETE", keepalive: true }).catch(() => {});
});
