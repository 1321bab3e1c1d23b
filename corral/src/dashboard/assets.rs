//! The page, put together from its files as one document, so that it needs one round trip.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::STANDARD};
use regex_lite::Regex;
use sha2::{Digest, Sha256};

macro_rules! joined {
    ($($name:literal),* $(,)?) => {
        concat!($(include_str!(concat!("assets/", $name))),*)
    };
}

pub const ICON: &str = joined!("icon.svg");
const STYLE: &str = joined!("controls.css", "timeline.css", "page.css", "panels.css");
/// Each comes after those that it imports, and `start.js` as early as it can.
const MODULES: &str = joined!(
    "api.js",
    "view.js",
    "start.js",
    "dom.js",
    "format.js",
    "answers.js",
    "body.js",
    "chart.js",
    "detail.js",
    "panels.js",
    "frame.js",
    "timeline.js",
    "main.js",
);

pub struct Page {
    pub html: String,
    /// Admits this script and this style, and no other.
    pub policy: String,
}

pub static PAGE: LazyLock<Page> = LazyLock::new(|| {
    // The modules share one scope, so their top-level names must differ.
    let links = Regex::new(r#"(?m)^import \{[^}]*\} from "\./\w+\.js";$|^export "#);
    // A browser hashes the text after it has made all line ends alike.
    let (modules, style) = (MODULES.replace('\r', ""), STYLE.replace('\r', ""));
    let modules = links.expect("a constant").replace_all(&modules, "");
    let script = format!("\"use strict\";{{\n{modules}}}");
    let hash = |text: &str| format!("'sha256-{}'", STANDARD.encode(Sha256::digest(text)));
    Page {
        policy: format!(
            "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src 'self'; base-uri 'none'; \
             form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
            hash(&script),
            hash(&style)
        ),
        html: joined!("index.html")
            .replace("<!-- icon -->", ICON)
            .replace("<!-- style -->", &format!("<style>{style}</style>"))
            .replace("<!-- script -->", &format!("<script>{script}</script>")),
    }
});
