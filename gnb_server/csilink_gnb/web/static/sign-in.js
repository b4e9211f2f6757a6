// Puts a token form into #sign-in, on the page of a refused browser and in the dashboard's banner.

import { createElement, getElement } from "./dom.js";

const input = createElement("input", { type: "password", required: true, placeholder: "Token", ariaLabel: "Token" });
const output = createElement("output");

/** Exchange the token for a cookie, and load the same view again. */
async function submitToken(event) {
  event.preventDefault();
  output.value = "";
  try {
    const response = await fetch(`/?${new URLSearchParams({ token: input.value.trim() })}`);
    if (!response.ok) {
      output.value = "The token is wrong.";
      return;
    }
  } catch {
    output.value = "The gNB is unreachable.";
    return;
  }
  const url = new URL(location);
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
  location.reload();
}

const button = createElement("button", {}, "Sign in");
getElement("sign-in").append(createElement("form", { onsubmit: submitToken }, input, button, output));
