use http::Uri;

/// The URL that a provider was given, which a server behind a proxy cannot work out for itself.
#[derive(Clone)]
pub(super) struct PublicUrl {
    /// The spellings of the scheme and authority, starting with the one that was written.
    origins: Vec<String>,
    path: String,
    query: Option<String>,
}

const TENANT: &str = "{tenant}";

impl PublicUrl {
    /// The error leaves the URL out, since its query may hold a secret.
    pub fn parse(url: &str) -> Result<Self, String> {
        let url = url.trim().split('#').next().unwrap_or_default();
        let uri = url.replace(TENANT, "t").parse::<Uri>().ok();
        let scheme =
            uri.as_ref().and_then(Uri::scheme_str).filter(|it| matches!(*it, "http" | "https"));
        let (Some(scheme), Some(authority)) = (scheme, uri.as_ref().and_then(Uri::authority))
        else {
            return Err("the public URL must be whole, such as https://example.com/webhooks".into());
        };
        let (base, query) = url.split_once('?').map_or((url, None), |(a, b)| (a, Some(b.into())));
        let host_start = scheme.len() + "://".len();
        let path_start = base[host_start..].find('/').map_or(base.len(), |at| host_start + at);
        let (origin, path) = base.split_at(path_start);
        if origin.contains(TENANT) {
            return Err("`{tenant}` can stand only in the path of the public URL".into());
        }
        let bare = format!("{scheme}://{}", authority.host());
        let port = authority.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
        let with_port = format!("{bare}:{port}");
        let others = [bare, with_port].into_iter().filter(|other| other != origin);
        let origins = [origin.to_owned()].into_iter().chain(others).collect();
        Ok(Self { origins, path: path.into(), query })
    }

    /// Makes the path end in the tenant, unless it says where the tenant is.
    pub fn add_tenant(&mut self) {
        if !self.path.contains(TENANT) {
            self.path = format!("{}/{TENANT}", self.path.trim_end_matches('/'));
        }
    }

    /// The origin as written, without its port, and with its port or the default one.
    pub fn origins(&self) -> &[String] {
        &self.origins
    }

    /// The query that the sender used: the request's own, unless a proxy has dropped it.
    pub fn query<'a>(&'a self, seen: &'a Uri) -> Option<&'a str> {
        seen.query().or(self.query.as_deref())
    }

    /// The path and query that the sender used for a request that arrived at `seen`.
    pub fn target(&self, seen: &Uri) -> String {
        // Proxies and routers change the start of a path, so the two are aligned at the end.
        let mut arrived = seen.path().trim_end_matches('/').rsplit('/');
        let stem = self.path.trim_end_matches('/');
        let fill = |segment| arrived.next().filter(|_| segment == TENANT).unwrap_or(segment);
        let mut segments: Vec<_> = stem.rsplit('/').map(fill).collect();
        segments.reverse();
        let path = segments.join("/") + &self.path[stem.len()..];
        match self.query(seen) {
            Some(query) => format!("{path}?{query}"),
            None => path,
        }
    }

    pub fn whole(&self, seen: &Uri) -> String {
        format!("{}{}", self.origins[0], self.target(seen))
    }
}
