//! Sets up logs and traces. They are configured by the environment, as the tools that collect them expect.

use std::{env, io::IsTerminal};

use anyhow::{Context, bail};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tollgate_core::telemetry::traces;
use tracing::{Level, Subscriber};
use tracing_subscriber::{EnvFilter, Layer, filter::filter_fn, prelude::*, registry::LookupSpan};

/// The exporter of spans, if there is one. It sends the last spans when dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(SdkTracerProvider::shutdown) {
            tracing::warn!(%error, "cannot send the last spans");
        }
    }
}

pub fn start() -> anyhow::Result<Telemetry> {
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    // A line for every request suits a collector, and would bury everything else in a terminal.
    let (logs, default_filter) = match setting("TOLLGATE_LOG_FORMAT").as_deref() {
        None | Some("text") => (logs.with_ansi(std::io::stderr().is_terminal()).boxed(), "warn,tollgate=info"),
        Some("json") => (logs.json().flatten_event(true).boxed(), "warn,tollgate=info,access=info"),
        Some(other) => bail!("TOLLGATE_LOG_FORMAT must be text or json, not {other}"),
    };
    let filter = EnvFilter::try_new(setting("TOLLGATE_LOG").as_deref().unwrap_or(default_filter));
    let filter = filter.context("TOLLGATE_LOG must be a filter such as warn,tollgate=debug")?;
    if !exports_traces() {
        tracing_subscriber::registry().with(logs).with(filter).init();
        return Ok(Telemetry(None));
    }
    let exporter = SpanExporter::builder().with_http().build().context("cannot set up the OTLP exporter")?;
    let resource = Resource::builder().with_service_name(setting("OTEL_SERVICE_NAME").unwrap_or("tollgate".into()));
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build();
    tracing_subscriber::registry().with(logs.with_filter(filter)).with(exported_spans(&provider)).init();
    traces::turn_on();
    Ok(Telemetry(Some(provider)))
}

/// Whether OpenTelemetry's variables name a collector, and do not turn traces off.
fn exports_traces() -> bool {
    let is = |name, value| setting(name).is_some_and(|given| given.eq_ignore_ascii_case(value));
    let endpoint = setting("OTEL_EXPORTER_OTLP_ENDPOINT").or(setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"));
    endpoint.is_some() && !is("OTEL_SDK_DISABLED", "true") && !is("OTEL_TRACES_EXPORTER", "none")
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The layer that exports our own spans, whatever the log's filter is. Log lines may quote commands, and stay here.
fn exported_spans<S: Subscriber + for<'a> LookupSpan<'a>>(provider: &SdkTracerProvider) -> impl Layer<S> + use<S> {
    let ours = filter_fn(|it| it.is_span() && it.target().starts_with("tollgate") && *it.level() <= Level::INFO);
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("tollgate"));
    layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false).with_filter(ours)
}
