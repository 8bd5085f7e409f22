//! Headless Chromium, driven by the DevTools protocol over a pipe.

use std::process::Stdio;

use nacos_partition_tests::{run_with_timeout, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

/// Chromium reads descriptor 3 and writes 4, and exits when they close. It can reach only loopback.
const LAUNCH_COMMAND: &str = r#"exec chromium --headless --no-sandbox --disable-gpu --remote-debugging-pipe \
    --no-proxy-server --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
    --window-size=1280,1200 --user-data-dir="$0" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;

/// Discards the next click unless it reaches the located control, and records whether it did.
const GUARD_CLICK: &str = "window.isControlClicked = false;
    window.clickGuard = new AbortController();
    addEventListener('click', event => {
        isControlClicked = locatedControl.contains(event.target);
        if (!isControlClicked) { event.preventDefault(); event.stopPropagation(); }
    }, { capture: true, once: true, signal: clickGuard.signal })";

/// A position in the viewport, in CSS pixels.
pub type Point = (f64, f64);

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    last_request_id: u64,
    _profile: TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", LAUNCH_COMMAND])
            .arg(profile.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self {
            child,
            replies,
            session: None,
            last_request_id: 0,
            _profile: profile,
        };
        let tab = browser
            .send_request("Target.createTarget", json!({ "url": "about:blank" }))
            .await;
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session =
            Some(browser.send_request("Target.attachToTarget", attach).await["sessionId"].take());
        browser.send_request("Runtime.enable", json!({})).await;
        browser.navigate(url).await;
        browser
    }

    pub async fn navigate(&mut self, url: &str) {
        self.send_request("Page.navigate", json!({ "url": url }))
            .await;
    }

    /// Sends a DevTools command. Panics if the page has thrown an exception since the last one.
    pub async fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.last_request_id += 1;
        let mut message = json!({ "id": self.last_request_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{message}\0").as_bytes())
            .await
            .unwrap();
        loop {
            let mut bytes = Vec::new();
            run_with_timeout("Chromium answers", self.replies.read_until(0, &mut bytes))
                .await
                .unwrap();
            assert_eq!(
                bytes.pop(),
                Some(0),
                "Chromium has exited; is it installed?"
            );
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            assert!(
                reply["method"] != "Runtime.exceptionThrown",
                "the page has an uncaught exception: {reply}"
            );
            if reply["id"] == self.last_request_id {
                return reply["result"].take();
            }
        }
    }

    /// Evaluates a JavaScript expression or promise. Returns null if it throws.
    pub async fn evaluate(&mut self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.send_request("Runtime.evaluate", params).await["result"]["value"].take()
    }

    /// Waits until the JavaScript `expression` equals `expected`.
    pub async fn wait_for_value(&mut self, expression: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        self.poll_expression(expression, &expected.to_string(), |value| {
            *value == expected
        })
        .await;
    }

    /// Waits until the visible text of the element at `selector` contains `expected`.
    pub async fn wait_for_text(&mut self, selector: &str, expected: &str) {
        let text = format!(
            "(e => e.checkVisibility() && e.innerText)(document.querySelector({}))",
            json!(selector)
        );
        self.poll_expression(&text, expected, |value| {
            value.as_str().is_some_and(|text| text.contains(expected))
        })
        .await;
    }

    /// Prints each new value, so that the output of a timeout shows the last one.
    async fn poll_expression(
        &mut self,
        expression: &str,
        expected: &str,
        is_expected: impl Fn(&Value) -> bool,
    ) -> Value {
        let mut latest = Value::Null;
        wait_until(&format!("{expression} gives {expected}"), async || {
            let value = self.evaluate(expression).await;
            if value != latest {
                println!("{value}");
            }
            latest = value;
            is_expected(&latest)
        })
        .await;
        latest
    }

    /// Waits for an enabled, uncovered control inside `container` whose text begins with `label`.
    /// Scrolls it into view, and returns its center.
    pub async fn locate_control(&mut self, container: &str, label: &str) -> Point {
        let candidates = json!(format!("{container} :is(a, button, input)"));
        let expression = format!(
            "{{ const control = [...document.querySelectorAll({candidates})]
                .find(e => e.innerText.startsWith({}) && !e.ariaDisabled);
            window.locatedControl = control;
            control.scrollIntoView({{ block: 'center' }});
            const box = control.getBoundingClientRect();
            const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
            control.contains(document.elementFromPoint(x, y)) && [x, y] }}",
            json!(label)
        );
        let center = self.poll_expression(&expression, "a point", Value::is_array);
        serde_json::from_value(center.await).unwrap()
    }

    /// Presses and releases the mouse button. `click_count` is 2 for the second click of a pair.
    pub async fn click_at(&mut self, (x, y): Point, click_count: u32) {
        for kind in ["mouseMoved", "mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": click_count });
            self.send_request("Input.dispatchMouseEvent", event).await;
        }
    }

    /// Clicks the control that [`Self::locate_control`] finds. Tries again if an update of the
    /// page has moved it in between.
    pub async fn click(&mut self, container: &str, label: &str) {
        wait_until(&format!("{label:?} is clicked"), async || {
            let point = self.locate_control(container, label).await;
            self.evaluate(GUARD_CLICK).await;
            self.click_at(point, 1).await;
            self.evaluate("clickGuard.abort(), isControlClicked").await == true
        })
        .await;
    }

    pub async fn press_enter(&mut self) {
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r" });
            self.send_request("Input.dispatchKeyEvent", event).await;
        }
    }

    /// Replaces the text of the first input inside `container`, and presses Enter.
    pub async fn submit_text(&mut self, container: &str, text: &str) {
        let input = json!(format!("{container} input"));
        let select =
            format!("(e => (e.focus(), e.select(), true))(document.querySelector({input}))");
        self.wait_for_value(&select, true).await;
        self.send_request("Input.insertText", json!({ "text": text }))
            .await;
        self.press_enter().await;
    }

    /// Sets the URL's fragment, as an edit in the address bar does.
    pub async fn set_fragment(&mut self, fragment: &str) {
        self.evaluate(&format!("location.hash = {}", json!(fragment)))
            .await;
    }

    /// Returns once the previous document is gone.
    pub async fn reload(&mut self) {
        self.evaluate("window.isPreviousDocument = true").await;
        self.send_request("Page.reload", json!({})).await;
        self.wait_for_value("'isPreviousDocument' in window", false)
            .await;
    }
}
