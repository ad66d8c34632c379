// The page that only signs in.

import { signInForm } from "../widgets/sign-in-form.js";

/** @param {View} view */
export function signInPage(view) {
  return signInForm(view, "", "/ui/");
}
