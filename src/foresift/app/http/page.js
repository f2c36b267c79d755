// Names of files and concepts only ever go into the page as text.
const MOST_SHOWN = 200;
const byId = (id) => document.getElementById(id);
let chosen = [];
let previews = [];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function headline(verdict) {
  if (verdict.error) return verdict.error;
  if (verdict.labels.length) return verdict.labels.join(", ");
  if (verdict.unfamiliar) return "Unlike anything in the training data";
  if (verdict.status === "ignored") return `Ignored: ${Object.keys(verdict.levels).sort((a, b) => b.length - a.length)[0]}`;
  return verdict.concept ? `No label, but likely within ${verdict.concept}` : "No label";
}

function card(verdict, file) {
  const scores = Object.entries(verdict.scores).sort((a, b) => b[1] - a[1]).map(([name, value]) =>
    element("tr", {},
      element("td", {}, name),
      element("td", {}, element("progress", { value, max: 1 })),
      element("td", {}, `${(100 * value).toFixed(1)}%`)));
  const made = element("article", {}, element("div", {},
    element("h2", { className: verdict.error ? "error" : "" }, headline(verdict)),
    element("p", {}, verdict.time === undefined ? verdict.id : `${verdict.id} at ${verdict.time} s`),
    element("table", {}, ...scores)));
  if (file.type.startsWith("image/") && !verdict.error) {
    const picture = element("img", { src: URL.createObjectURL(file), alt: "", onerror: () => picture.remove() });
    previews.push(picture.src);
    made.prepend(picture);
  }
  return made;
}

async function ask(file) {
  const body = new FormData();
  body.append("file", file);
  const token = byId("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch("classify", { method: "POST", body, headers });
  if (response.status === 401) {
    byId("login").hidden = false;
    throw new Error("Enter this server's token.");
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(`${file.name}: ${answer.detail}`);
  return answer;
}

function say(text, className = "") {
  Object.assign(byId("status"), { textContent: text, className });
}

async function classify(files) {
  const mine = (chosen = [...files]);
  previews.splice(0).forEach(URL.revokeObjectURL);
  byId("results").replaceChildren();
  let count = 0;
  try {
    for (const file of mine) {
      say(`Classifying ${file.name}…`);
      const verdicts = await ask(file);
      if (chosen !== mine) return;
      const shown = verdicts.slice(0, Math.max(0, MOST_SHOWN - count));
      byId("results").append(...shown.map((verdict) => card(verdict, file)));
      count += verdicts.length;
    }
    say(count > MOST_SHOWN ? `The first ${MOST_SHOWN} of ${count} verdicts.` : "");
  } catch (error) {
    say(error.message, "error");
  }
}

byId("files").onchange = (event) => {
  classify(event.target.files);
  event.target.value = "";
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  classify(chosen);
};
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", name === "dragover");
    if (name === "drop") classify(event.dataTransfer.files);
  });
}
