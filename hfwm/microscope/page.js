// The page's one script. Gradio gives it `element` and `server`, whose functions are in server.py.
//
// It sends the whole form at every change, and shows the screen that comes back. Only one request
// is under way at a time, so screens cannot arrive out of order. The server never writes into the
// form, and fills an editor only while the visitor has not changed it.

const SIDES = ["left", "right"];
const MILLISECONDS_BETWEEN_POLLS = 300;
const NO_ANSWER = "The microscope does not answer. See the terminal that it was started in.";

const find = (selector) => element.querySelector(selector);
const findAll = (selector) => [...element.querySelectorAll(selector)];

let storageName, visitor;
// What the visitor has made of each answer, under "left" or under its method's name.
let typed = {};
// Null leaves the choice to the server.
let focus = {step: null, token: null, delta: null};
// The screen in sight, the method that it is about, and each region's HTML.
let shown = {answers: {}}, shownMethod, shownHtml = {};
let pendingActions = [], isAsking = false, poll;

const chosenMethod = () => find("[name=method]:checked").value;
const editor = (side) => find(`#${side}-editor`);
const ownerOf = (side, method = shownMethod) => (side === "left" ? "left" : method);
const valuesIn = (box) =>
    Object.fromEntries([...box.querySelectorAll("[data-name]")].map((c) => [c.dataset.name, c.value]));

function readForm(action = "look") {
    const method = chosenMethod(), boxes = findAll("[data-method]");
    return {
        visitor, action, method, ...focus,
        model: find("#model").value,
        prompt: find("#prompt").value.toWellFormed(),
        key: find("#key").value,
        sampling: valuesIn(find("#sampling")),
        parameters: Object.fromEntries(boxes.map((box) => [box.dataset.method, valuesIn(box)])),
        stage: find("[name=stage]:checked").value,
        reader: find("#reader").checked,
        typed: Object.fromEntries(SIDES.map((side) => [side, typed[ownerOf(side, method)] ?? null])),
    };
}

// Looks that come in while a request is under way collapse into one. Buttons are never dropped.
async function refresh(action = "look") {
    if (action !== "look" || !pendingActions.length) pendingActions.push(action);
    if (isAsking) return;
    isAsking = true;
    clearTimeout(poll);
    find("#screen").ariaBusy = true;
    try {
        while (pendingActions.length) {
            const form = readForm(pendingActions.shift());
            show(await server.redraw(form), form);
        }
        if (shown.is_busy) poll = setTimeout(refresh, MILLISECONDS_BETWEEN_POLLS);
        find("#screen").ariaBusy = false;
        find("#failure").textContent = "";
    } catch {
        find("#failure").textContent = NO_ANSWER;
    }
    isAsking = false;
}

function show(screen, form) {
    for (const region of findAll("[data-region]")) {
        const html = screen.regions[region.id]?.trim() ?? "";
        if (html !== shownHtml[region.id]) region.innerHTML = shownHtml[region.id] = html;
    }
    [shown, shownMethod] = [screen, form.method];
    for (const box of findAll("[data-control]")) box.hidden = !screen.controls.includes(box.dataset.control);
    for (const button of findAll("[data-download]")) button.disabled = !screen.can_export;
    find("#cancel").disabled = !screen.is_busy;
    find("#screen").classList.toggle("stale", screen.is_stale);
    find("#step").max = screen.last_step;
    showSlider("step", focus.step ?? screen.step);
    showSlider("delta", focus.delta ?? screen.delta);
    SIDES.forEach(showEditor);
    for (const word of findAll(".strip .current")) {
        const strip = word.closest(".strip"), top = word.offsetTop - strip.clientHeight / 3;
        if (Math.abs(top - strip.scrollTop) > strip.clientHeight / 3) strip.scrollTop = top;
    }
}

function showSlider(name, value) {
    find(`#${name}`).value = find(`#${name}-value`).value = value ?? 0;
}

function showEditor(side) {
    const changed = typed[ownerOf(side)], text = changed ?? shown.answers[side] ?? "";
    if (editor(side).value !== text.replace(/\r\n?/g, "\n")) editor(side).value = text;
    find(`#${side}-changed`).hidden = changed === undefined;
}

// The reply of a server function that may refuse. Its problem is shown beside the button.
async function request(call, name, messageBox) {
    const reply = (await call({name, form: readForm()}).catch(() => null)) ?? {problem: NO_ANSWER};
    messageBox.textContent = reply.problem ?? "";
    return reply.problem ? null : reply;
}

async function applyEdit(name) {
    const method = chosenMethod(), before = {...typed}, buttons = findAll("[data-edit]");
    find("#edit-message").textContent = "Editing…";
    for (const button of buttons) button.disabled = true;
    const reply = await request(server.edit_texts, name, find("#edit-message"));
    for (const button of buttons) button.disabled = false;
    for (const side of reply ? SIDES : []) {
        // What was typed in the meantime wins.
        const owner = ownerOf(side, method);
        if (typed[owner] === before[owner]) typed[owner] = reply.texts[side];
    }
    SIDES.forEach(showEditor);
}

// The browser makes the file, so that the server keeps none that another visitor could fetch.
async function download(name) {
    const reply = await request(server.make_file, name, find("#failure"));
    if (!reply) return;
    const href = URL.createObjectURL(new Blob([reply.content], {type: "application/json"}));
    Object.assign(document.createElement("a"), {href, download: reply.file}).click();
}

// A reload keeps all but the key. A notebook's frame may have no storage.
const storedControls = () => findAll("[data-stored]");
const isTicked = (control) => ["radio", "checkbox"].includes(control.type);

function store() {
    const values = storedControls().map((c) => [c.dataset.stored, isTicked(c) ? c.checked : c.value]);
    try {
        sessionStorage.setItem(storageName, JSON.stringify({visitor, typed, values}));
    } catch {}
}

function restore() {
    let stored;
    try {
        stored = JSON.parse(sessionStorage.getItem(storageName));
    } catch {}
    if (!stored) return;
    ({visitor, typed} = stored);
    const values = new Map(stored.values);
    for (const control of storedControls().filter((c) => values.has(c.dataset.stored)))
        control[isTicked(control) ? "checked" : "value"] = values.get(control.dataset.stored);
}

function changed(action) {
    if (action === "run" || action === "open") focus = {step: null, token: null, delta: null};
    for (const box of findAll("[data-method]")) box.hidden = box.dataset.method !== chosenMethod();
    store();
    refresh(action);
}

function goToStep(step) {
    focus = {...focus, step: Math.min(Math.max(step, 1), shown.last_step), token: null};
}

function onInput({target}) {
    const side = SIDES.find((name) => target === editor(name));
    if (side) typed[ownerOf(side)] = target.value.toWellFormed();
    if (target.id === "step") goToStep(target.valueAsNumber);
    if (target.id === "delta") focus.delta = target.valueAsNumber;
    changed(target.name === "method" ? "open" : "look");
}

async function onClick({target}) {
    const data = target.closest("button, [data-step]")?.dataset;
    if (!data) return;
    if (data.step) goToStep(Number(data.step));
    if (data.move) goToStep((focus.step ?? shown.step) + Number(data.move));
    if (data.token) focus.token = Number(data.token);
    if (data.restore) delete typed[ownerOf(data.restore)];
    if (data.edit) await applyEdit(data.edit);
    if (data.download) return download(data.download);
    changed(data.action);
}

server.open_page(null).then((page) => {
    element.innerHTML = page.html;
    [storageName, visitor] = [`hfwm-${page.server}`, page.visitor];
    restore();
    shownMethod = chosenMethod();
    element.addEventListener("input", onInput);
    element.addEventListener("click", onClick);
    changed("look");
});
