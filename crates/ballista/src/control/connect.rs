//! Making connections to other processes of the cluster.
//!
//! They get the same settings and the same hook as Ballista's own connections, so whatever a user
//! has set up for those, such as TLS, applies to Forebay's too.

use super::ControlClient;
use ballista_core::client::BallistaClient;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use datafusion::common::config_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use std::sync::Arc;

/// The user's function, if there is one, that adjusts each endpoint before it connects.
pub type EndpointHook = Option<Arc<BallistaConfigGrpcEndpoint>>;

/// Makes a client of the control service at `url`. It connects only when it is first used, so this
/// fails only if `url` is malformed or the hook fails.
pub fn control_client(
    url: String,
    config: &GrpcClientConfig,
    hook: EndpointHook,
) -> Result<ControlClient> {
    let mut endpoint = create_grpc_client_endpoint(url.clone(), Some(config))
        .map_err(|error| config_datafusion_err!("{url:?} is no address: {error}"))?;
    if let Some(hook) = hook {
        endpoint = hook.configure_endpoint(endpoint).map_err(DataFusionError::External)?;
    }
    let channel = endpoint.connect_lazy();
    Ok(ControlClient { address: url, channel, metadata: Default::default() })
}

/// Connects to an executor's Arrow Flight service, which serves its shuffle files.
pub async fn flight_client(
    host: &str,
    port: u16,
    config: &GrpcClientConfig,
    hook: EndpointHook,
) -> ballista_core::error::Result<BallistaClient> {
    BallistaClient::try_new(
        host,
        port,
        config.max_message_size,
        config.use_tls,
        hook,
        config.io_retries_times,
        config.io_retry_wait_time_ms,
        config.initial_connection_window_size,
        config.initial_stream_window_size,
    )
    .await
}
