//! Chromium on the lab's host, driven over WebDriver.

use std::path::Path;

use corral_tests::{Background, Lab, Shell, eventually, quote, within};
use serde_json::{Value, json};

const DRIVER: &str = "http://127.0.0.1:9515";

pub struct Browser<'a> {
    lab: &'a Lab,
    session: String,
    _driver: Background,
}

impl<'a> Browser<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let driver = lab.spawn("exec chromedriver --port=9515");
        driver.wait_for("started successfully");
        let arguments = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-crash-reporter",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let options = json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let mut browser = Self {
            lab,
            session: String::new(),
            _driver: driver,
        };
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": options } }));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser.emulate(1440, 820, "light");
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let line = format!(
            "curl -sS {DRIVER}/session{}{path} -d {}",
            self.session,
            quote(&body.to_string())
        );
        let value = self.lab.sh(&line).ok().json_lines().remove(0)["value"].take();
        assert!(
            value.get("error").is_none(),
            "{path} {body}: {}",
            value["message"]
        );
        value
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": command, "params": parameters }),
        )
    }

    pub fn emulate(&self, width: u32, height: u32, scheme: &str) {
        let metrics =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// The value of a JavaScript expression, or of the promise that it makes.
    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    pub fn text(&self, selector: &str) -> String {
        let all = format!(
            "[...document.querySelectorAll({selector:?})].map((one) => one.textContent).join('\\n')"
        );
        self.value(&all).as_str().unwrap().into()
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        let seen = xtask::wait::until(corral_tests::seconds(20), || {
            self.text(selector).contains(text)
        });
        assert!(
            seen,
            "{selector} never had {text:?}: {}\n{:?}",
            self.text(selector),
            self.errors()
        );
    }

    #[track_caller]
    pub fn loses(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} lacks {text}"), || {
            !self.text(selector).contains(text)
        });
    }

    /// Clicks, with the mouse, the first match that has this text.
    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.sees(selector, text);
        let find = format!(
            "[...document.querySelectorAll({selector:?})].find((one) => one.textContent.includes({text:?}))"
        );
        // The page takes no click on a card that has just moved.
        let found = self.value(&format!(
            "new Promise((done) => setTimeout(() => done({find}), 600))"
        ));
        let id = found
            .as_object()
            .and_then(|found| found.values().next()?.as_str())
            .expect("an element");
        self.post(&format!("/element/{id}/click"), json!({}));
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({ "type": way, "value": key })));
        self.post("/actions", json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }));
    }

    /// Script errors, refused loads and breaches of the content policy since the last call.
    pub fn errors(&self) -> Vec<Value> {
        self.post("/se/log", json!({ "type": "browser" }))
            .as_array()
            .unwrap()
            .clone()
    }

    pub fn screenshot(&self, file: &Path) {
        let encoded = self.lab.home().join("screenshot");
        self.lab
            .sh(&format!(
                "curl -fsS {DRIVER}/session{}/screenshot | jq -r .value | base64 -d >~/screenshot",
                self.session
            ))
            .ok();
        std::fs::copy(encoded, file).unwrap();
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        self.lab.sh(&format!(
            "curl -sS -X DELETE {DRIVER}/session{}",
            self.session
        ));
        if !std::thread::panicking() {
            within(20, "Chromium has ended", || {
                self.lab.pids_matching("chromium/").is_empty()
            });
        }
    }
}
