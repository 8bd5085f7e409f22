//! The process's log: printed according to `RUST_LOG`, and captured while a test reads it.

use std::io;
use std::sync::{Arc, Mutex, Once, Weak};

use nacos_partition_tests::wait_until;
use tracing::Level;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

struct Reader {
    level: Level,
    text: Mutex<String>,
}

static READERS: Mutex<Vec<Weak<Reader>>> = Mutex::new(Vec::new());

fn get_readers() -> Vec<Arc<Reader>> {
    READERS
        .lock()
        .unwrap()
        .iter()
        .filter_map(Weak::upgrade)
        .collect()
}

pub(super) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let env_filter =
            EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("off"));
        let printed = fmt::layer().with_writer(io::stderr).with_filter(env_filter);
        let captured = fmt::layer().with_ansi(false).with_writer(|| CaptureWriter);
        let captured = captured.with_filter(dynamic_filter_fn(|event, _| {
            get_readers()
                .iter()
                .any(|reader| *event.level() <= reader.level)
        }));
        tracing_subscriber::registry()
            .with(printed)
            .with(captured)
            .init();
    });
}

struct CaptureWriter;

impl io::Write for CaptureWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for reader in get_readers() {
            reader
                .text
                .lock()
                .unwrap()
                .push_str(&String::from_utf8_lossy(bytes));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Captures the events of all crates and tests at a level or above, until it is dropped.
pub struct Logs(Arc<Reader>);

impl Logs {
    pub fn capture(level: Level) -> Self {
        install();
        let reader = Arc::new(Reader {
            level,
            text: Mutex::default(),
        });
        READERS.lock().unwrap().push(Arc::downgrade(&reader));
        Self(reader)
    }

    /// The lines that contain all of `words`.
    pub fn find_lines(&self, words: &[&str]) -> Vec<String> {
        let text = self.0.text.lock().unwrap();
        let lines = text
            .lines()
            .filter(|line| words.iter().all(|word| line.contains(word)));
        lines.map(str::to_owned).collect()
    }

    pub async fn wait_for_line(&self, words: &[&str]) {
        wait_until(&format!("a log line contains {words:?}"), async || {
            !self.find_lines(words).is_empty()
        })
        .await;
    }
}
