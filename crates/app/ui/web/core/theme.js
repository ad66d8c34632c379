// Light or dark: the system's choice, until the user makes one.

const KEY = "tarpan.theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? "";
}

export function isDark() {
  const chosen = localStorage.getItem(KEY);
  return chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

export function switchTheme() {
  const wantsDark = !isDark();
  localStorage.removeItem(KEY);
  if (isDark() !== wantsDark) localStorage.setItem(KEY, wantsDark ? "dark" : "light");
  applyTheme();
}
