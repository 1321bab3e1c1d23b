//! Lines that wait for their next request, and what happens when one fails under it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use hudsucker::Body;
use hyper::{Method, Request, body::Body as _};
use tokio::time::{Instant, sleep_until};

use super::{
    Answer,
    line::{Line, Route},
};
use crate::proxy::dial::Failure;

const IDLE_TIME: Duration = Duration::from_secs(50);
/// For all hosts together, so that idle lines never use up a sandbox's descriptors.
const MOST_IDLE: usize = 512;

/// Dropping it closes every line, each once its exchanges have ended.
#[derive(Default)]
pub struct Pool(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    /// Each with the time to close it, the soonest first.
    lines: VecDeque<(Line, Instant)>,
    is_swept: bool,
}

impl Pool {
    pub async fn send<Dialling: Future<Output = Result<Line, Failure>>>(
        &self,
        route: Route,
        mut request: Request<Body>,
        dial: impl FnOnce(Route) -> Dialling,
    ) -> Result<Answer, Failure> {
        // A server may close an idle line just as a request sets out. A new line then takes it.
        if let Some(line) = self.take(&route) {
            let repeat = repeatable(&request);
            request = match self.exchange(line, request).await {
                Ok(answer) => return Ok(answer),
                Err((unsent, error)) => unsent.or(repeat).ok_or(error)?,
            };
        }
        // Boxed, so that the usual request does not pay for a handshake's memory.
        Box::pin(async {
            let line = dial(route).await?;
            if let Some(shared) = line.share() {
                // Requests that came together have each dialled, and one line is enough.
                drop(self.take_own(&line.route));
                self.put(shared);
            }
            Ok(self
                .exchange(line, request)
                .await
                .map_err(|fault| fault.1)?)
        })
        .await
    }

    /// An error comes with the request, if none of that was sent.
    fn exchange(
        &self,
        mut line: Line,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Answer, (Option<Request<Body>>, hyper::Error)>> {
        let sent = line.send(request);
        async move {
            let response = sent.await;
            let response =
                response.map_err(|mut error| (error.take_message(), error.into_error()))?;
            let address = line.address;
            if line.is_shared() {
                // The pool has its own handle.
            } else if line.is_ready() {
                self.put(line);
            } else {
                let idle = Arc::downgrade(&self.0);
                tokio::spawn(async move {
                    line.ready().await.ok()?;
                    idle.upgrade().map(|idle| Self(idle).put(line))
                });
            }
            Ok(Answer { response, address })
        }
    }

    fn take(&self, route: &Route) -> Option<Line> {
        let line = self.take_own(route)?;
        if let Some(shared) = line.share() {
            self.put(shared);
        }
        Some(line)
    }

    /// The one that was used last, since servers close the others first.
    fn take_own(&self, route: &Route) -> Option<Line> {
        let lines = &mut lock(&self.0).lines;
        let fits = |(line, _): &(Line, _)| line.route == *route && line.is_ready();
        Some(lines.remove(lines.iter().rposition(fits)?)?.0)
    }

    fn put(&self, line: Line) {
        let mut idle = lock(&self.0);
        if idle.lines.len() == MOST_IDLE {
            idle.lines.pop_front();
        }
        idle.lines.push_back((line, Instant::now() + IDLE_TIME));
        if !std::mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.0)));
        }
    }
}

fn lock(idle: &Mutex<Idle>) -> MutexGuard<'_, Idle> {
    idle.lock().expect("no holder panics")
}

/// A copy of a request that only reads, which a server may get twice.
fn repeatable(request: &Request<Body>) -> Option<Request<Body>> {
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    (only_reads && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Body::empty());
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        copy
    })
}

/// Closes lines as their time comes, until there are none.
async fn sweep(idle: Weak<Mutex<Idle>>) {
    let next = |idle: Arc<Mutex<Idle>>| {
        let Idle { lines, is_swept } = &mut *lock(&idle);
        let now = Instant::now();
        lines.retain(|(line, until)| *until > now && line.is_ready());
        *is_swept = !lines.is_empty();
        lines.front().map(|(_, until)| *until)
    };
    while let Some(until) = idle.upgrade().and_then(next) {
        sleep_until(until).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use http_body_util::BodyExt;
    use hyper::{Response, body::Incoming, server::conn, service::service_fn};
    use hyper_util::rt::{TokioExecutor, TokioIo};

    use super::{super::line::Peer, *};
    use crate::policy::{HTTPS, Host};

    /// Answers with the line's number and what it was asked. It fails `/flaky` unless that is a
    /// line's first request.
    #[derive(Default)]
    struct Server {
        pool: Pool,
        http2: bool,
        dialled: AtomicUsize,
        open: Arc<()>,
    }

    /// Everything here is in memory and on one thread, so turns are all that it needs.
    async fn settle() {
        for _ in 0..50 {
            tokio::task::yield_now().await;
        }
    }

    impl Server {
        async fn ask(&self, method: &str, host: &str, private: bool, uri: &str) -> Option<String> {
            let route = Route {
                host: Host::parse(host).unwrap(),
                port: HTTPS,
                private,
                only_http1: false,
            };
            let request = Request::builder().method(method).uri(uri);
            let request = request.header("host", "other.test").body(Body::empty());
            let sent = self
                .pool
                .send(route, request.unwrap(), |route| self.dial(route));
            let body = sent.await.ok()?.response.into_body().collect().await;
            settle().await;
            String::from_utf8(body.unwrap().to_bytes().into()).ok()
        }

        async fn dial(&self, route: Route) -> Result<Line, Failure> {
            let (near, far) = tokio::io::duplex(1 << 16);
            let (number, served) = (self.dialled.fetch_add(1, Relaxed), AtomicUsize::new(0));
            let service = service_fn(move |request: Request<Incoming>| {
                let fails = served.fetch_add(1, Relaxed) > 0 && request.uri().path() == "/flaky";
                let (uri, host) = (request.uri(), request.headers().get("host"));
                let response = Response::new(Body::from(format!("{number} {uri} {host:?}")));
                std::future::ready(if fails { Err("gone") } else { Ok(response) })
            });
            let (http2, far, open) = (self.http2, TokioIo::new(far), self.open.clone());
            tokio::spawn(async move {
                let _open = open;
                if http2 {
                    let server = conn::http2::Builder::new(TokioExecutor::new());
                    server.serve_connection(far, service).await
                } else {
                    conn::http1::Builder::new()
                        .serve_connection(far, service)
                        .await
                }
            });
            Line::over(near, if http2 { Peer::Http2 } else { Peer::Http1 }, route).await
        }

        fn open_lines(&self) -> usize {
            Arc::strong_count(&self.open) - 1
        }
    }

    #[tokio::test]
    async fn a_line_serves_only_its_own_route_under_its_own_name() {
        for (http2, seen) in [
            (false, r#"/a?b Some("a.test")"#),
            (true, "https://a.test/a?b None"),
        ] {
            let server = Server {
                http2,
                ..Server::default()
            };
            for (host, private, line) in [
                ("a.test", false, 0),
                ("a.test", true, 1),
                ("b.test", false, 2),
                ("a.test", false, 0),
            ] {
                let answer = server.ask("GET", host, private, "http://other.test/a?b");
                let wanted = format!("{line} {}", seen.replace("a.test", host));
                assert_eq!(answer.await, Some(wanted));
            }
        }
    }

    #[tokio::test]
    async fn only_a_read_is_sent_again_when_a_used_line_fails() {
        for http2 in [false, true] {
            let server = Server {
                http2,
                ..Server::default()
            };
            let ask = |method| server.ask(method, "a.test", false, "/flaky");
            assert!(ask("GET").await.unwrap().starts_with("0 "));
            assert!(ask("GET").await.unwrap().starts_with("1 "));
            assert_eq!(ask("POST").await, None);
            assert_eq!(server.dialled.load(Relaxed), 2);
        }
    }

    #[tokio::test]
    async fn idle_lines_are_bounded_in_number_and_time() {
        for http2 in [false, true] {
            let server = Server {
                http2,
                ..Server::default()
            };
            for number in 0..MOST_IDLE + 20 {
                let host = format!("h{number}.test");
                server.ask("GET", &host, false, "/").await.unwrap();
            }
            assert_eq!(server.open_lines(), MOST_IDLE);
            for (_, until) in &mut lock(&server.pool.0).lines {
                *until -= IDLE_TIME;
            }
            sweep(Arc::downgrade(&server.pool.0)).await;
            settle().await;
            assert_eq!(server.open_lines(), 0);
        }
    }
}
