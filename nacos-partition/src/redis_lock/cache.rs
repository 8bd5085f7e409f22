//! A value that is read from a server at most once a second.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

const MAX_AGE: Duration = Duration::from_secs(1);

pub struct Cache<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> Cache<T> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Concurrent callers share one successful `load`.
    pub async fn get_or_load<E>(&self, load: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let mut entry = self.0.lock().await;
        let now = Instant::now();
        match &*entry {
            Some((loaded_at, value)) if now - *loaded_at < MAX_AGE => Ok(value.clone()),
            _ => Ok(entry.insert((now, load.await?)).1.clone()),
        }
    }

    /// Does nothing during a load, whose value is about to replace the old one.
    pub fn clear_value(&self) {
        if let Ok(mut entry) = self.0.try_lock() {
            *entry = None;
        }
    }
}
