//! The one retry policy.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use crate::error::{Error, ErrorKind, Result};

/// A conflict means that another writer got through, so it is worth many more tries than an outage.
const MAX_RETRIES: usize = 60;
const MAX_RETRIES_OF_AN_OUTAGE: usize = 7;

/// Repeats `work` after a conflict or a passing failure, with growing, jittered pauses.
pub async fn retry<T, Work: Future<Output = Result<T>>>(work: impl FnMut() -> Work) -> Result<T> {
    let pauses = ExponentialBuilder::new()
        .with_jitter()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(8))
        .with_max_times(MAX_RETRIES);
    let mut outages = 0;
    let is_worth_another = |error: &Error| {
        outages += usize::from(error.kind() == ErrorKind::Unavailable);
        error.is_retryable() && outages <= MAX_RETRIES_OF_AN_OUTAGE
    };
    work.retry(pauses)
        .when(is_worth_another)
        .notify(|error, pause| tracing::info!(%error, ?pause, "trying again"))
        .await
}
