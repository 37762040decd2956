//! The transport of the control channel: one unary gRPC method, `/forebay.Control/Ask`.
//!
//! Its request and its response are each a Protocol Buffers `bytes` value that holds JSON. So the
//! messages are plain serde types, and the crate needs no `.proto` file or generated code.
//! [`ControlService`] serves the method, and [`ControlClient`] calls it.

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use futures::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use std::task::{Context, Poll};
use std::{convert::Infallible, sync::Arc};
use tonic::codegen::http::{self, uri::PathAndQuery};
use tonic::server::{NamedService, UnaryService};
use tonic::transport::Channel;
use tonic::{Request, Response, Status, body::Body, metadata::MetadataMap};
use tonic_prost::ProstCodec;

/// The largest message that either side accepts. A cluster's status lists a ticket for every
/// cached partition, and this leaves room for some two million.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// What answers the requests that reach a [`ControlService`]. Calls may run concurrently.
pub trait ControlHandler: Send + Sync + 'static {
    type Request: DeserializeOwned + Send;

    /// Acts on `request`. The response is returned as JSON, since its type depends on the request.
    fn handle(
        &self,
        request: Self::Request,
    ) -> impl Future<Output = serde_json::Result<Vec<u8>>> + Send;
}

/// A handler in the form of a service that can be added to a tonic server.
pub struct ControlService<H>(pub Arc<H>);

// Deriving this would require the handler itself to be `Clone`.
impl<H> Clone for ControlService<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H> NamedService for ControlService<H> {
    const NAME: &str = "forebay.Control";
}

/// The inner layer, which takes the bytes of a gRPC message to the handler.
impl<H: ControlHandler> UnaryService<Vec<u8>> for ControlService<H> {
    type Response = Vec<u8>;
    type Future = BoxFuture<'static, Result<Response<Vec<u8>>, Status>>;

    fn call(&mut self, request: Request<Vec<u8>>) -> Self::Future {
        let handler = self.0.clone();
        let reply = async move { handler.handle(serde_json::from_slice(request.get_ref())?).await };
        let bad_request =
            |error| Status::invalid_argument(format!("not a request of this version: {error}"));
        reply.map(move |reply| reply.map(Response::new).map_err(bad_request)).boxed()
    }
}

/// The outer layer, which takes the gRPC message out of an HTTP request. The service has only one
/// method, so it does not look at the path.
impl<H: ControlHandler> tonic::codegen::Service<http::Request<Body>> for ControlService<H> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let mut grpc = tonic::server::Grpc::new(ProstCodec::default())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let service = self.clone();
        async move { Ok(grpc.unary(service, request).await) }.boxed()
    }
}

/// Calls the control service of one process. It connects on first use, and again after a failure.
#[derive(Clone, Debug)]
pub struct ControlClient {
    /// The service's URL, for error messages.
    pub address: String,
    pub channel: Channel,
    /// Headers that are sent with every request, such as the user's credentials.
    pub metadata: MetadataMap,
}

impl ControlClient {
    /// Sends `request` once, and waits for the response. An error names the address and the cause.
    pub async fn ask<R: DeserializeOwned>(&self, request: &impl Serialize) -> Result<R> {
        self.call(request).await.map_err(|cause| {
            exec_datafusion_err!("no answer from Forebay at {}: {cause:#}", self.address)
        })
    }

    async fn call<R: DeserializeOwned>(&self, request: &impl Serialize) -> anyhow::Result<R> {
        let mut grpc = tonic::client::Grpc::new(self.channel.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        grpc.ready().await?;
        let json = serde_json::to_vec(request)?;
        let request = Request::from_parts(self.metadata.clone(), Default::default(), json);
        let path = PathAndQuery::from_static("/forebay.Control/Ask");
        let reply: Response<Vec<u8>> =
            grpc.unary(request, path, ProstCodec::default()).await.map_err(describe_status)?;
        Ok(serde_json::from_slice(reply.get_ref())?)
    }
}

/// Reduces a failed call's status to the part that helps a user, such as "connection refused".
fn describe_status(status: Status) -> anyhow::Error {
    match status.code() {
        // A gRPC server that lacks our method, as stock Ballista does, answers in this way.
        tonic::Code::Unimplemented => anyhow::anyhow!("what listens there does not run Forebay"),
        _ => anyhow::anyhow!("{}", anyhow::Error::new(status).root_cause()),
    }
}
