// Keeps the token's secret: for this tab, or on request for this browser.

const KEY = "tarpan.token";

export function secret() {
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY) ?? "";
}

/** @param {string} value @param {boolean} remember */
export function saveSecret(value, remember) {
  clearSecret();
  (remember ? localStorage : sessionStorage).setItem(KEY, value);
}

export function clearSecret() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}
