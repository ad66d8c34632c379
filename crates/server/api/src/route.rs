//! What a route is, and how a request is matched to one.

use futures_util::future::BoxFuture;
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::{
    Access, Capability, Level,
    blocking::BlockingRead,
    error::{Error, Result},
    reply::Reply,
    request::Request,
    routes::TABLE,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    /// `PUT` or `POST`.
    Put,
    Delete,
}

pub struct Route {
    pub verb: Verb,
    /// `{name}` stands for one segment, and `{name*}` for one or more.
    pub path: &'static str,
    pub access: Access,
    pub(crate) handler: Handler,
}

impl Route {
    /// Whether it may change the cluster or a task. Nomad's API does some of that on `GET`, and some reading on `PUT`.
    pub(crate) fn is_change(&self) -> bool {
        use Capability::{AllocExec, GcAllocation, ParseJob, PlanJob, ReadJob};
        match self.access {
            Access::Namespace(AllocExec) | Access::Record(AllocExec | GcAllocation) | Access::Node(Level::Write) => {
                true
            }
            Access::QueryOrBody(ParseJob | PlanJob | ReadJob) => false,
            _ => self.verb != Verb::Get && !matches!(self.handler, Handler::Read(_)),
        }
    }
}

pub(crate) type ActionFn = fn(Request) -> BoxFuture<'static, Result<Reply>>;

#[derive(Clone, Copy)]
pub(crate) enum Handler {
    Read(BlockingRead),
    /// A write, a stream or a call to a node.
    Action(ActionFn),
    /// About the agent itself, so forwarded only if it names another.
    Local(ActionFn),
}

/// Every route. The first path that matches a request wins.
pub fn routes() -> &'static [Route] {
    TABLE
}

/// The route, and the values of the placeholders in its path.
pub(crate) fn find(method: &Method, path: &str) -> Result<(&'static Route, Vec<String>)> {
    let Some((pattern, captures)) = TABLE.iter().find_map(|route| Some((route.path, capture(route.path, path)?)))
    else {
        return Err(Error::new(StatusCode::NOT_FOUND, "Tarpan has no such route"));
    };
    let verb = match *method {
        Method::GET | Method::HEAD => Some(Verb::Get),
        Method::PUT | Method::POST => Some(Verb::Put),
        Method::DELETE => Some(Verb::Delete),
        _ => None,
    };
    let route = TABLE.iter().find(|route| Some(route.verb) == verb && route.path == pattern);
    let route = route.ok_or_else(|| Error::new(StatusCode::METHOD_NOT_ALLOWED, "Invalid method"))?;
    let unescape = |text| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(Error::invalid("the path is not UTF-8")),
    };
    Ok((route, captures.into_iter().map(unescape).collect::<Result<_>>()?))
}

fn capture<'a>(pattern: &str, path: &'a str) -> Option<Vec<&'a str>> {
    let Some((literal, pattern)) = pattern.split_once('{') else { return (pattern == path).then(Vec::new) };
    // Looking at the end first spares most patterns a try at each slash of a long path.
    let ending = pattern.rsplit('}').next()?;
    let path = path.strip_prefix(literal).filter(|path| path.ends_with(ending))?;
    let (name, pattern) = pattern.split_once('}')?;
    let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
    ends.take(if name.ends_with('*') { usize::MAX } else { 1 }).filter(|end| *end > 0).find_map(|end| {
        let (taken, rest) = path.split_at(end);
        let mut captures = capture(pattern, rest)?;
        captures.insert(0, taken);
        Some(captures)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_id_may_hold_slashes_escaped_or_not() {
        for (method, path, pattern, expected) in [
            (Method::GET, "/v1/job/a/b", "/v1/job/{id*}", &["a/b"][..]),
            (Method::GET, "/v1/job/a/b/summary", "/v1/job/{id*}/summary", &["a/b"]),
            (Method::GET, "/v1/job/a%2Fsummary", "/v1/job/{id*}", &["a/summary"]),
            (Method::GET, "/v1/job/summary", "/v1/job/{id*}", &["summary"]),
            (Method::POST, "/v1/job/a/b/versions/v%201/tag", "/v1/job/{id*}/versions/{tag}/tag", &["a/b", "v 1"]),
        ] {
            let (route, captures) = find(&method, path).unwrap();
            assert_eq!(route.path, pattern);
            assert_eq!(captures, expected);
        }
        for (method, path, status) in
            [(Method::GET, "/v1/job/", 404), (Method::GET, "/v1/job/a/plan", 405), (Method::GET, "/v1/job/%ff", 400)]
        {
            assert_eq!(find(&method, path).err().unwrap().status, status, "{path}");
        }
    }

    #[test]
    fn no_route_hides_behind_another() {
        for route in routes() {
            let method = match route.verb {
                Verb::Get => Method::GET,
                Verb::Put => Method::PUT,
                Verb::Delete => Method::DELETE,
            };
            assert!(std::ptr::eq(find(&method, route.path).unwrap().0, route), "{}", route.path);
        }
    }

    #[test]
    fn the_manual_lists_every_route() {
        let manual = include_str!("../../../../docs/api.md");
        for route in routes() {
            let path = route.path.replace("/v1", "").replace('{', ":").replace(['}', '*'], "");
            assert!(manual.contains(&format!("`{path}`")), "{path}");
        }
    }
}
