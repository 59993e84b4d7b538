const VERDICTS = {
  watermarked: "Watermark found",
  not_detected: "No watermark found",
  inconclusive: "Cannot tell",
};
const byId = (id) => document.getElementById(id);
let result = null;
let latest = 0; // the number of the one request whose answer is still wanted

function clear(status) {
  byId("result").hidden = true;
  byId("status").textContent = status;
  return ++latest;
}

async function check(about, request) {
  const number = clear("Checking…");
  let reply;
  try {
    reply = await (await fetch("detect", { method: "POST", ...request })).json();
  } catch {
    reply = { detail: "The server gave no answer. Try again, or with a smaller file." };
  }
  if (number !== latest) return;
  clear(reply.detail ?? "");
  if (!reply.jws) return;
  result = reply;
  const shown = { ...reply, about, verdict: VERDICTS[reply.verdict] };
  shown.fpr = `1 in ${Math.round(1 / reply.fpr).toLocaleString("en")}`;
  shown.checked_at = reply.checked_at.replace("T", " ").replace("Z", " UTC");
  for (const element of byId("result").querySelectorAll("[id]")) {
    if (element.id in shown) element.textContent = shown[element.id];
  }
  byId("result").hidden = false;
  byId("result").scrollIntoView();
}

function checkFiles(files) {
  if (files.length !== 1) return clear("Give one file at a time.");
  const body = new FormData();
  body.append("file", files[0]);
  check(`The file ${files[0].name}`, { body });
  byId("file").value = ""; // so that the same file can be chosen again
}

document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  const text = byId("text").value.toWellFormed();
  if (!text.trim()) return clear("Paste a text first.");
  const headers = { "Content-Type": "application/json" };
  check("The pasted text", { headers, body: JSON.stringify({ text }) });
};
// A verdict must not stay beside a text that it is not about.
byId("text").oninput = () => clear("");
byId("file").onchange = (event) => checkFiles(event.target.files);
document.ondragover = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  if (event.type === "drop") checkFiles(event.dataTransfer.files);
};
byId("print").onclick = () => print();
byId("download").onclick = () => {
  const link = document.createElement("a");
  link.href = `data:application/json,${encodeURIComponent(JSON.stringify(result, null, 2))}`;
  link.download = `watermark-result-${result.checked_at.replaceAll(":", "")}.json`;
  link.click();
};
