// Adds dropping, a preview that keeps the chosen files, and progress. The form works without this file.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  const zone = document.getElementById("upload");
  const form = zone.querySelector("form");
  const answer = document.getElementById("upload-answer");
  const bar = zone.querySelector("progress");
  let chosen = [];
  let request;

  function refuse(text) {
    const notice = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert" });
    notice.textContent = text;
    answer.replaceChildren(notice);
  }

  function showProgress(text, share) {
    bar.parentElement.hidden = !text;
    bar.previousElementSibling.textContent = text;
    if (share < 1) bar.value = share;
    else bar.removeAttribute("value");
  }

  function send(store) {
    const most = Number(form.dataset.mostBytes);
    if (chosen.reduce((size, { file }) => size + file.size, 0) > most) {
      return refuse(`A page can send ${most / 2 ** 20} MB at once. The command "failgraph ingest" takes any size.`);
    }
    const data = new FormData(form);
    data.delete("file");
    chosen.forEach(({ path, file }) => data.append("file", file, path));
    if (store) data.set("store", "1");
    request?.abort();
    request = Object.assign(new XMLHttpRequest(), { responseType: "document" });
    request.upload.onprogress = ({ loaded, total }) =>
      showProgress(loaded < total ? "Sending" : store ? "Storing" : "Reading", loaded / total);
    request.onloadend = () => showProgress("");
    request.onerror = () => refuse("The server did not answer, or a file changed after it was chosen.");
    request.onload = ({ target: { response, status } }) => {
      const part = status === 200 && response?.getElementById(answer.id);
      if (part) answer.replaceChildren(...part.children);
      else refuse(response?.querySelector("main [role=alert], main p")?.textContent ?? `The server answered ${status}.`);
    };
    request.open("POST", form.action);
    request.setRequestHeader("Accept", "text/html");
    request.send(data);
    showProgress("Sending", 0);
  }

  function choose(files) {
    chosen = files.filter(({ path }) => !path.includes("/."));
    zone.closest("details")?.setAttribute("open", "");
    send(false);
  }

  async function filesIn(entry) {
    if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise((...ends) => entry.file(...ends)) }];
    const reader = entry.createReader();
    const found = [];
    // A folder gives its entries in batches.
    for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
      found.push(...(await Promise.all(batch.map(filesIn))).flat());
    }
    return found;
  }

  form.addEventListener("change", ({ target }) => {
    if (target.files?.length) choose([...target.files].map((file) => ({ path: file.webkitRelativePath || file.name, file })));
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    event.stopPropagation();
    send(event.submitter?.name === "store");
  });
  acceptDrops(zone, async (dropped) => {
    const items = [...dropped.items].filter((item) => item.kind === "file");
    const found = items.map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry?.isDirectory ? filesIn(entry) : [{ path: file.name, file }];
    });
    choose((await Promise.all(found)).flat());
  });
});
