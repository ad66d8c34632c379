//! Drives a headless Chromium through ChromeDriver.
//!
//! Invariant: the browser resolves no name and reaches only 127.0.0.1. It ends with its guard.

use std::process::Command;

use serde_json::{Value, json};
use tarpan_client::{Client, Settings};
use tarpan_testkit::{ChildGuard, Scratch, free_port, program, wait_for, wait_until};
use tokio::runtime::Runtime;

use crate::harness::Agent;

pub const ENTER: &str = "\u{e007}";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: [&str; 16] = [
    "--headless",
    // Its sandbox refuses to start as root. It only ever shows this project's pages.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--window-size=1280,900",
    "--force-prefers-reduced-motion",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--disable-extensions",
    "--disable-breakpad",
    "--no-pings",
    "--no-first-run",
];

pub struct Browser {
    client: Client,
    runtime: Runtime,
    /// The path of the WebDriver session.
    session: String,
    _driver: ChildGuard,
    _home: Scratch,
}

impl Browser {
    pub fn start() -> Browser {
        let (home, port) = (Scratch::new(), free_port());
        let mut command = Command::new(program("chromedriver"));
        command.arg(format!("--port={port}")).env("HOME", home.path()).env("TMPDIR", home.path());
        let mut browser = Browser {
            client: Client::new(Settings { address: format!("127.0.0.1:{port}"), ..Settings::default() }).unwrap(),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            session: String::new(),
            _driver: ChildGuard::spawn(&mut command),
            _home: home,
        };
        wait_until("ChromeDriver answers", || browser.try_call("GET", "/status", None).is_ok());
        let wanted = json!({
            "goog:chromeOptions": { "binary": program("chromium"), "args": FLAGS },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let session = browser.post("/session", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn try_call(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value, tarpan_client::Error> {
        let request = self.client.request(method, format!("{}{path}", self.session))?;
        let request = if let Some(body) = body { request.json(&body) } else { request };
        Ok(self.runtime.block_on(request.read())?["value"].take())
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.try_call("POST", path, Some(body)).unwrap()
    }

    #[track_caller]
    pub fn open(&self, agent: &Agent, path: &str) {
        self.post("/url", json!({ "url": format!("http://{}{path}", agent.address) }));
    }

    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// All that is shown, with each run of white space as one space.
    pub fn text(&self) -> String {
        let text = self.try_call(
            "POST",
            "/execute/sync",
            Some(json!({ "script": "return document.body.innerText", "args": [] })),
        );
        text.unwrap_or_default().as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn shows(&self, text: &str) {
        wait_until(&format!("the page shows {text:?}"), || self.text().contains(text));
    }

    #[track_caller]
    pub fn stops_showing(&self, text: &str) {
        wait_until(&format!("the page no longer shows {text:?}"), || !self.text().contains(text));
    }

    /// Tries until the element is there and takes the step, since a page may be redrawn in between.
    #[track_caller]
    fn act(&self, using: &str, selector: &str, step: &str, body: &Value) {
        wait_for(&format!("{selector} takes a {step}"), || {
            let found = self.try_call("POST", "/element", Some(json!({ "using": using, "value": selector }))).ok()?;
            self.try_call("POST", &format!("/element/{}/{step}", found[ELEMENT].as_str()?), Some(body.clone())).ok()
        });
    }

    /// Clicks the button or link with this label, in the open dialog if there is one.
    #[track_caller]
    pub fn click(&self, label: &str) {
        let within = "//dialog[@open] | //body[not(.//dialog[@open])]";
        let xpath = format!("({within})//*[self::a or self::button][not(@disabled)][normalize-space()='{label}']");
        self.act("xpath", &xpath, "click", &json!({}));
    }

    /// Clicks a button that asks first, and says yes.
    #[track_caller]
    pub fn confirm(&self, label: &str) {
        self.click(label);
        self.click(label);
        wait_until("the question is gone", || self.eval("document.querySelector('dialog')").is_null());
    }

    #[track_caller]
    pub fn click_on(&self, css: &str) {
        self.act("css selector", css, "click", &json!({}));
    }

    #[track_caller]
    pub fn press(&self, css: &str, keys: &str) {
        self.act("css selector", css, "value", &json!({ "text": keys }));
    }

    /// Types over what a field holds.
    #[track_caller]
    pub fn fill(&self, css: &str, text: &str) {
        self.press(css, &format!("\u{e009}a\u{e000}{text}"));
    }

    pub fn set_width(&self, width: u32) {
        let params = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.post("/goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }));
    }

    pub fn forget_errors(&self) {
        self.post("/se/log", json!({ "type": "browser" }));
    }

    /// No script has failed or broken the content security policy. The API's refusals do not count.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        let log = self.post("/se/log", json!({ "type": "browser" }));
        let is_api = |entry: &&Value| entry["source"] == "network" && entry["message"].to_string().contains("/v1/");
        let errors: Vec<_> = log.as_array().unwrap().iter().filter(|entry| !is_api(entry)).collect();
        assert!(errors.is_empty(), "{errors:#?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.try_call("POST", "/se/log", Some(json!({ "type": "browser" }))).unwrap_or_default();
            eprintln!("--- the page shows:\n{}\n--- its errors:\n{log:#}", self.text());
        }
        let _ = self.try_call("DELETE", "", None);
    }
}
