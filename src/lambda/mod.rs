//! The Lambda function: an invocation in, a reply out.

mod stream;

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use clap::Parser;
use lambda_runtime::{LambdaEvent, service_fn};
use serde_json::value::RawValue;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tracing_subscriber::EnvFilter;

use crate::config::{EngineKind, Options};
use crate::error::{Error, Result};
use crate::pipeline::Context;

/// Time kept back to stop a query and answer before Lambda kills the process.
const RESERVE: Duration = Duration::from_secs(5);

/// The command line's settings, read from their `DYNABERG_*` variables alone.
#[derive(Parser)]
struct Variables {
    #[arg(long, env = "DYNABERG_DRY_RUN")]
    dry_run: bool,
    #[command(flatten)]
    options: Options,
}

/// Serves invocations of the `dynaberg-lambda` function until Lambda ends the process.
#[tokio::main]
pub async fn main() -> ExitCode {
    let filter = EnvFilter::try_from_env("DYNABERG_LOG")
        .unwrap_or_else(|_| EnvFilter::new("warn,dynaberg=info"));
    tracing_subscriber::fmt().json().flatten_event(true).with_env_filter(filter).init();
    if std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_none() {
        tracing::error!(
            "this program runs inside AWS Lambda or `cargo lambda watch`; the command-line tool is `dynaberg`"
        );
        return ExitCode::from(2);
    }
    // Opened by an invocation, so that a bad setting is that invocation's error and is tried again.
    let context = OnceCell::new();
    let handler = service_fn(|event: LambdaEvent<Box<RawValue>>| async {
        let reply = async { invoke(context.get_or_try_init(open).await?, event).await }.await;
        reply.inspect_err(log_failure).map_err(lambda_runtime::Error::from)
    });
    match lambda_runtime::run(handler).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(%error, "the runtime stopped");
            ExitCode::FAILURE
        }
    }
}

async fn open() -> Result<Context> {
    let Variables { dry_run, options } =
        Variables::try_parse_from(["dynaberg-lambda"]).map_err(|error| {
            Error::usage(error).next("each --flag-name is the variable DYNABERG_FLAG_NAME")
        })?;
    let context = Context::open(options, EngineKind::Athena, dry_run).await?;
    match &context.settings.warehouse.0 {
        crate::config::Location::Local(path) if path.is_relative() => {
            Err(Error::usage("the function has no warehouse")
                .next("set DYNABERG_WAREHOUSE to s3://bucket/prefix"))
        }
        _ => Ok(context),
    }
}

async fn invoke(context: &Context, event: LambdaEvent<Box<RawValue>>) -> Result<serde_json::Value> {
    let remaining = event.context.deadline().duration_since(SystemTime::now()).unwrap_or_default();
    let deadline = Instant::now() + remaining - RESERVE.min(remaining / 4);
    let payload = Bytes::from(String::from(Box::<str>::from(event.payload)));
    let reply = stream::handle(context, payload, deadline).await;
    context.take_statements().iter().for_each(|statement| tracing::info!(statement, "dry run"));
    reply
}

/// Runs `work` until the deadline, then stops what it left running.
async fn until<T>(
    context: &Context,
    deadline: Instant,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Ok(result) = tokio::time::timeout_at(deadline, work).await else {
        // A stop that hangs must not cost the reply.
        let _ = tokio::time::timeout(RESERVE / 2, context.engine.stop()).await;
        return Err(Error::new(crate::ErrorKind::Unavailable, "the invocation ran out of time")
            .next("raise the function's timeout, or lower the batch size"));
    };
    result
}

fn log_failure(error: &Error) {
    tracing::error!(%error, next_step = error.next_step(), "failed");
}
