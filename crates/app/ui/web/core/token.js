// Keeps the token's secret: for this tab, or on request for this browser.

const KEY = "tarpan.token";

export function secret() {
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY) ?? "";
}

/** @param {string} value @param {boolean} lasting */
export function keepSecret(value, lasting) {
  forgetSecret();
  (lasting ? localStorage : sessionStorage).setItem(KEY, value);
}

export function forgetSecret() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}
