// Signs in with the one-time token of a link from `tarpan ui`, or from `nomad ui -authenticate`.

import { asApiError, call } from "./api.js";
import { saveSecret } from "./token.js";

/** Takes the token out of the address. Returns the error, if it was refused. @returns {Promise<string>} */
export async function followSignInLink() {
  const url = new URL(location.href);
  const once = new URLSearchParams(url.hash.slice(1)).get("ott") ?? url.searchParams.get("ott");
  if (!once) return "";
  url.searchParams.delete("ott");
  history.replaceState(null, "", url.pathname + url.search);
  try {
    const { Token } = await call("POST", "/v1/acl/token/onetime/exchange", { OneTimeSecretID: once });
    saveSecret(Token.SecretID, false);
    return "";
  } catch (error) {
    return asApiError(error).message;
  }
}
