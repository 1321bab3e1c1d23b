//! The page's files, as they are in the binary.

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("assets/", $name)))),*]
    };
}

/// A file's media type and text.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let files = files![
        "answers.js",
        "api.js",
        "body.js",
        "chart.js",
        "controls.css",
        "detail.js",
        "dom.js",
        "format.js",
        "frame.js",
        "icon.svg",
        "index.html",
        "main.js",
        "page.css",
        "panels.css",
        "panels.js",
        "timeline.css",
        "timeline.js",
        "view.js",
    ];
    let wanted = path
        .strip_prefix('/')
        .filter(|name| !name.is_empty())
        .unwrap_or("index.html");
    let (name, text) = files.into_iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((kind, text))
}
