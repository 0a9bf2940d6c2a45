//! Ctrl-C and SIGTERM, for commands that have something to finish first.

use tokio_util::sync::CancellationToken;

use super::output;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// The first signal cancels the token and says what happens next. The second ends the process.
pub fn listen(next: &'static str) -> CancellationToken {
    let token = CancellationToken::new();
    // Where signals cannot be caught, the first ends the process, as it would by default.
    if let Ok(mut signals) = Signals::new() {
        let token = token.clone();
        tokio::spawn(async move {
            signals.next().await;
            output::note("stopping", format_args!("{next}; interrupt again to quit at once"));
            token.cancel();
            signals.next().await;
            std::process::exit(INTERRUPTED);
        });
    }
    token
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
