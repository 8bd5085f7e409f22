//! Errors of the Nacos client.

use std::io;
use std::path::PathBuf;

use url::Url;

#[derive(Debug, thiserror::Error)]
pub(crate) enum NacosError {
    #[error("cannot {action} Nacos: {}", format_failures(.failures))]
    Request {
        action: &'static str,
        failures: Vec<(Url, ServerError)>,
    },
    #[error("cannot use `nacos.ca_file` {}: {cause}; it must be a PEM file of CA certificates", .path.display())]
    CaFile { path: PathBuf, cause: io::Error },
    #[error("cannot set up the HTTP client for Nacos: {0}")]
    Setup(String),
    #[error("cannot choose this node's address: {0}; set `node.ip` and `node.port`")]
    Address(io::Error),
    #[error(
        "the Nacos service `{service}` contains another application's instance, {instance}, and its \
         callers would be sent to this worker, which has no port. Give the workers a `nacos.service` \
         of their own, or set `node.port` to the port where this process serves those callers"
    )]
    SharedService { service: String, instance: String },
}

impl NacosError {
    /// Whether any server's error may be temporary, so that a retry can succeed.
    pub(super) fn is_transient(&self) -> bool {
        self.has_failure(ServerError::is_transient)
    }

    /// Whether a server has timed out, and none has refused the request.
    pub(super) fn is_timeout(&self) -> bool {
        self.has_failure(|error| matches!(error, ServerError::TimedOut))
            && !self.has_failure(|error| !error.is_transient())
    }

    fn has_failure(&self, predicate: impl Fn(&ServerError) -> bool) -> bool {
        matches!(self, Self::Request { failures, .. }
            if failures.iter().any(|(_, error)| predicate(error)))
    }
}

/// The error of one server. Each message continues a sentence that begins with its address.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ServerError {
    #[error(
        "did not answer ({0}); check that Nacos is running and that `nacos.server_addr` has its HTTP port, usually 8848"
    )]
    Unreachable(String),
    #[error(
        "did not answer in time; check its load, and that no firewall blocks the port in `nacos.server_addr`"
    )]
    TimedOut,
    #[error(
        "has a certificate that is not trusted ({0}); name its CA in `nacos.ca_file`, and use a host name that it covers"
    )]
    UntrustedCertificate(String),
    #[error("is not ready ({0}); see its log")]
    Unavailable(String),
    #[error(
        "has neither the v1 nor the v3 API ({0}); check the port and the context path in \
         `nacos.server_addr`: the API is usually at :8848/nacos, also when the console is elsewhere"
    )]
    ApiMissing(String),
    #[error(
        "requires a login; set `nacos.username` and `nacos.password`, or on Aliyun MSE \
         `nacos.access_key` and `nacos.secret_key`"
    )]
    LoginRequired,
    #[error(
        "refused the signed request ({0}); check `nacos.access_key` and `nacos.secret_key`, their \
         permission on the namespace, and this host's clock"
    )]
    SignatureRefused(String),
    #[error("refused the login (HTTP {0}); check `nacos.username` and `nacos.password`")]
    LoginRefused(u16),
    #[error(
        "denied access ({0}); give `nacos.username` read and write permission on the namespace"
    )]
    Denied(String),
    #[error(
        "stores this service as persistent, which happens when it is created in the \
         console; delete it there, or choose a `nacos.service` that does not exist yet"
    )]
    PersistentService,
    #[error("refused the request ({0})")]
    Refused(String),
    #[error(
        "sent a response that is not from Nacos ({0}); check the scheme, port and context path in `nacos.server_addr`"
    )]
    InvalidResponse(String),
    #[error(
        "sent a reply above the limit of {0} MiB; give the workers a `nacos.service` of their own"
    )]
    TooLarge(usize),
}

impl ServerError {
    pub(super) fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_) | Self::TimedOut | Self::Unavailable(_)
        )
    }
}

fn format_failures(failures: &[(Url, ServerError)]) -> String {
    let format_failure = |(server, failure): &(Url, _)| format!("{server} {failure}");
    Vec::from_iter(failures.iter().map(format_failure)).join(". ")
}

/// The innermost cause, since reqwest's own message says only that a request failed.
pub(crate) fn get_root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    });
    causes.last().map(ToString::to_string).unwrap_or_default()
}

impl From<NacosError> for crate::Error {
    fn from(error: NacosError) -> Self {
        Self::Nacos(error.to_string())
    }
}
