//! Messages to chat services and webhooks about jobs that need an operator.
//!
//! For each job, the oldest node that has `[[alerts]]` for it reads the status and sends them. It
//! shares only the pools with the jobs, and holds no connection during a request.

mod condition;
mod destination;
mod election;
mod message;
mod monitor;
mod observer;
mod schedule;
mod webhook;

pub(crate) use monitor::AlertMonitor;

/// An alert with a URL and `keys`.
#[cfg(test)]
fn parse_alert(keys: &str) -> crate::config::AlertConfig {
    let text = "database.url = 'sqlite:a'\n[[alerts]]\nurl = 'http://127.0.0.1/hook?token=a'";
    let config: crate::Config = format!("{text}\n{keys}").parse().unwrap();
    config.alerts[0].clone()
}
