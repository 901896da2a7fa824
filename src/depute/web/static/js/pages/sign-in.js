import { signIn } from "../api.js";
import { fill, h } from "../dom.js";
import { field, notice } from "../widgets.js";

export const brand = () => h(".brand", h("img", { src: "/static/logo.svg", alt: "" }), "depute");

export function signInPage() {
  const token = h("input", {
    type: "password",
    autocomplete: "current-password",
    required: true,
    autofocus: true,
  });
  const problem = h("div");
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await signIn(token.value.trim());
      location.reload();
    } catch {
      fill(problem, notice("bad", "That token does not work. It may have been revoked."));
    }
  };
  const hint = ["Or open the link that ", h("code", "depute serve"), " printed when it started."];
  const form = h(
    "form.panel.stack",
    { onsubmit },
    brand(),
    h("h1", "Sign in"),
    field("Token", token, hint),
    problem,
    h("button.button.primary", "Sign in"),
  );
  return h("main.sign-in", form);
}
