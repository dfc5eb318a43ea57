// What typing, clicking and keys do, on a live page and in a report alike.

import { changed, route } from "./route.js";

const TYPING_MS = 250;
let typing;

addEventListener("input", ({ target }) => {
  const name = target.dataset.choice;
  if (!name) return;
  const { value, type } = target;
  const { path } = route();
  clearTimeout(typing);
  if (type === "search") {
    const choices = { [name]: value, [name.replace(/search$/, "page")]: null };
    typing = setTimeout(() => path === route().path && location.replace(changed(choices)), TYPING_MS);
  } else if (type !== "datetime-local") location.hash = changed({ [name]: value });
  else if (new Date(value) > 0) location.replace(changed({ [name]: new Date(value) / 1000 }));
});

addEventListener("click", ({ target }) => {
  target.closest("button")?.act?.();
  if (target.closest("td a")) (target.closest("article.report") ?? document.body).scrollIntoView(); // to where the key is shown
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("[data-choice=search]") ?? document.querySelector("[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input")) return;
  event.preventDefault();
  search.focus();
});
