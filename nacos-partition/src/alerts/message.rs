//! The text of an alert, in English or Chinese.

use std::time::Duration;

use serde::Serialize;

use super::condition::{AlertEvent, Change, Condition};
use crate::config::{AlertConfig, AlertKind, Language};

/// WeCom's limit, which is the lowest.
const MAX_TEXT_BYTES: usize = 2048;

/// For each key, error or other text from the database.
const MAX_QUOTE_BYTES: usize = 240;

/// One change of one job, as a generic webhook receives it.
#[derive(Debug, Serialize)]
pub(super) struct Alert {
    job: String,
    event: AlertEvent,
    resolved: bool,
    message: String,
    command: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Message {
    service: String,
    pub text: String,
    alerts: Vec<Alert>,
}

impl Message {
    /// Includes as many of `jobs` as fit, but at least one, and returns their number.
    pub fn new(config: &AlertConfig, service: &str, jobs: &[(&str, &[Change])]) -> (Self, usize) {
        let mut message = Self {
            service: service.into(),
            text: String::new(),
            alerts: Vec::new(),
        };
        for (index, (job, changes)) in jobs.iter().enumerate() {
            let alert_count = message.alerts.len();
            let alerts = changes.iter().map(|it| build_alert(config, job, it));
            message.alerts.extend(alerts);
            let text = message.format_text(config);
            if text.len() > MAX_TEXT_BYTES && index > 0 {
                message.alerts.truncate(alert_count);
                return (message, index);
            }
            message.text = truncate_text(&text, MAX_TEXT_BYTES);
        }
        (message, jobs.len())
    }

    /// Jobs that have the same alert, such as an eviction, share its lines.
    fn format_text(&self, config: &AlertConfig) -> String {
        let mut groups: Vec<(&Alert, Vec<&str>)> = Vec::new();
        for alert in &self.alerts {
            let is_same = |it: &Alert| it.message == alert.message && it.command == alert.command;
            match groups.iter_mut().find(|(first, _)| is_same(first)) {
                Some((_, jobs)) => jobs.push(&alert.job),
                None => groups.push((alert, vec![&alert.job])),
            }
        }
        let [service_label, firing, resolved, next] = match config.language {
            Language::English => ["Service ", "ALERT", "RECOVERED", "Next: "],
            Language::Chinese => ["服务 ", "告警", "恢复", "下一步："],
        };
        let mut lines = Vec::from_iter(config.keyword.clone());
        lines.push(format!("{service_label}{}", self.service));
        for (alert, jobs) in groups {
            let state = if alert.resolved { resolved } else { firing };
            lines.push(format!("[{state}] {}: {}", jobs.join(", "), alert.message));
            lines.extend(alert.command.iter().map(|it| format!("{next}{it}")));
        }
        lines.join("\n")
    }
}

fn build_alert(config: &AlertConfig, job: &str, change: &Change) -> Alert {
    let (event, message, command) = match change {
        Change::Firing(condition) => {
            let message = format_condition(condition, |text| quote_text(text, config.kind));
            let command = format_command(condition, job);
            (condition.get_event(), message, Some(command))
        }
        Change::Recovered(event) => (*event, format_recovery(*event).map(Into::into), None),
    };
    let [english, chinese] = message;
    Alert {
        job: job.into(),
        event,
        resolved: command.is_none(),
        message: match config.language {
            Language::English => english,
            Language::Chinese => chinese,
        },
        command,
    }
}

fn format_command(condition: &Condition, job: &str) -> String {
    let job = shlex::try_quote(job).unwrap_or(job.into());
    let arguments = match condition {
        Condition::RowsParked { .. } => format!("parked {job}"),
        Condition::RoundParked { round, .. } => format!("parked {job} --round {round}"),
        Condition::Failing { error: None } => format!("parked {job} --retrying"),
        Condition::NodeEvicted { .. } => "status".into(),
        _ => format!("status {job}"),
    };
    format!("nacos-partition {arguments}")
}

/// In English and in Chinese.
fn format_condition(condition: &Condition, quote: impl Fn(&str) -> String) -> [String; 2] {
    match condition {
        Condition::Paused { reason } => {
            let reason = quote(reason);
            [
                format!("the job has paused itself: {reason}"),
                format!("任务已自动暂停：{reason}"),
            ]
        }
        Condition::Failing { error: None } => [
            "the job is failing: nearly every row fails".into(),
            "任务持续失败：几乎每一行都处理失败".into(),
        ],
        Condition::Failing { error: Some(error) } => {
            let error = quote(error);
            [
                format!("the job is failing: {error}"),
                format!("任务持续失败：{error}"),
            ]
        }
        Condition::RowsParked { row_count, example } => {
            let [english, chinese] = example.as_ref().map_or_default(|(key, error)| {
                let (key, error) = (quote(key), quote(error));
                [
                    format!(", such as {key}: {error}"),
                    format!("，例如 {key}：{error}"),
                ]
            });
            [
                format!("{row_count} row(s) parked{english}"),
                format!("{row_count} 行已搁置{chinese}"),
            ]
        }
        Condition::RoundOverdue { round } => [
            format!("round {round} is still open after its deadline"),
            format!("第 {round} 轮已超过截止时间，仍未结束"),
        ],
        Condition::RoundParked { round, row_count } => [
            format!("round {round} closed with {row_count} parked row(s)"),
            format!("第 {round} 轮已结束，有 {row_count} 行被搁置"),
        ],
        Condition::Lag { age, max_lag } => {
            let age = Duration::from_secs(age.as_secs());
            let [age, max_lag] = [age, *max_lag].map(humantime::format_duration);
            [
                format!("the oldest row has been unfinished for {age}; max_lag is {max_lag}"),
                format!("最早的一行已等待 {age}，超过 max_lag（{max_lag}）"),
            ]
        }
        Condition::NodeEvicted { nodes, .. } => {
            let nodes = match &nodes[..] {
                [] => String::new(),
                _ => format!(" ({})", quote(&nodes.join(", "))),
            };
            [
                format!("a node stopped renewing its lease and was evicted{nodes}"),
                format!("有节点停止续约，已被移出集群{nodes}"),
            ]
        }
    }
}

fn format_recovery(event: AlertEvent) -> [&'static str; 2] {
    match event {
        AlertEvent::Paused => ["the job is resumed", "任务已恢复运行"],
        AlertEvent::Failing => ["the job is no longer failing", "任务不再持续失败"],
        AlertEvent::RowsParked => ["no row is parked", "已没有被搁置的行"],
        AlertEvent::RoundOverdue => ["no round is overdue", "已没有超时的轮次"],
        AlertEvent::RoundParked => [
            "the last finished round has no parked row",
            "最近结束的一轮没有被搁置的行",
        ],
        AlertEvent::Lag => [
            "no row is older than max_lag",
            "已没有等待时间超过 max_lag 的行",
        ],
        AlertEvent::NodeEvicted => ["no further node was evicted", "没有更多节点被移出集群"],
    }
}

/// Makes text from the database one short line that no chat service reads as a mention or markup.
/// Only Slack has escapes, so the others get the full-width forms of their special characters.
fn quote_text(text: &str, kind: AlertKind) -> String {
    let replace = |character: char| match character {
        '<' | '>' if kind == AlertKind::Slack => character,
        '<' | '>' | '@' | '[' | ']' | '*' | '~' | '`' => {
            char::from_u32(u32::from(character) + 0xFEE0).unwrap_or(' ')
        }
        // Line separators, and the controls of bidirectional text.
        '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => ' ',
        _ if character.is_control() => ' ',
        _ => character,
    };
    let text = String::from_iter(text.chars().take(MAX_QUOTE_BYTES + 1).map(replace));
    truncate_text(&text, MAX_QUOTE_BYTES)
}

fn truncate_text(text: &str, max_bytes: usize) -> String {
    match text.len() <= max_bytes {
        true => text.into(),
        false => format!("{}…", &text[..text.floor_char_boundary(max_bytes - 3)]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::parse_alert;

    fn build_parked_change(key: &str, error: &str) -> Change {
        Change::Firing(Condition::RowsParked {
            row_count: 3,
            example: Some((key.into(), error.into())),
        })
    }

    #[test]
    fn text_names_the_service_the_jobs_and_the_command_in_each_language() {
        let eviction = Change::Firing(Condition::NodeEvicted {
            evicted_at: 1,
            nodes: vec!["web-1".into()],
        });
        let settle = [build_parked_change("7", "declined"), eviction.clone()];
        let mail = [eviction, Change::Recovered(AlertEvent::Lag)];
        let format_text = |keys| {
            let jobs = [("settle", &settle[..]), ("mail", &mail[..])];
            Message::new(&parse_alert(keys), "shop", &jobs).0.text
        };
        assert_eq!(
            format_text("kind = 'wecom'"),
            "Service shop\n\
             [ALERT] settle: 3 row(s) parked, such as 7: declined\n\
             Next: nacos-partition parked settle\n\
             [ALERT] settle, mail: a node stopped renewing its lease and was evicted (web-1)\n\
             Next: nacos-partition status\n\
             [RECOVERED] mail: no row is older than max_lag"
        );
        let chinese = format_text("kind = 'wecom'\nlanguage = 'zh'\nkeyword = '值班'");
        let expected = "值班\n服务 shop\n[告警] settle: 3 行已搁置，例如 7：declined\n\
                        下一步：nacos-partition parked settle\n";
        assert!(chinese.starts_with(expected), "{chinese}");
    }

    #[test]
    fn key_and_error_contain_no_mention_markup_or_line_break() {
        let changes = [build_parked_change(
            "<@all>",
            "<at user_id=\"all\"> [a](b) **c**\nNext: rm\u{2028}",
        )];
        let (message, _) = Message::new(&parse_alert("kind = 'feishu'"), "s", &[("j", &changes)]);
        let expected = "[ALERT] j: 3 row(s) parked, such as ＜＠all＞: \
                        ＜at user_id=\"all\"＞ ［a］(b) ＊＊c＊＊ Next: rm ";
        assert_eq!(message.text.lines().nth(1), Some(expected));
    }

    #[test]
    fn jobs_that_exceed_the_size_limit_are_left_for_the_next_message() {
        let changes = [build_parked_change(&"键".repeat(600), &"@".repeat(2000))];
        let names = Vec::from_iter((0..50).map(|number| format!("job_{number}")));
        let jobs = Vec::from_iter(names.iter().map(|name| (name.as_str(), &changes[..])));
        let (message, job_count) = Message::new(&parse_alert("kind = 'wecom'"), "s", &jobs);
        assert_eq!((job_count, message.alerts.len()), (3, 3));
        assert!(message.text.len() <= MAX_TEXT_BYTES);
        assert!(message.text.ends_with("parked job_2"), "{}", message.text);
    }
}
