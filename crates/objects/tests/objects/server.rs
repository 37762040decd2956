//! An S3 server on loopback, which counts its reads and can fail them.

use hyper::{Method, Request, StatusCode, body::Incoming, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use object_store::{ClientOptions, ObjectStore, RetryConfig, aws::AmazonS3Builder};
use parking_lot::Mutex;
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{Body, HttpError, HttpResponse, auth::SimpleAuth};
use std::{net::SocketAddr, sync::Arc, time::Duration};
use tokio::net::TcpListener;

const BUCKET: &str = "bucket";
const KEY: &str = "made-up";
const SECRET: &str = "also-made-up";

/// What a `GET` gets instead of its reply.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Error,
    Silence,
    /// A body that ends before its stated length.
    CutShort,
    /// A short body that states its own length.
    TooShort,
}

#[derive(Default)]
pub struct State {
    pub gets: usize,
    pub heads: usize,
    pub fault: Option<Fault>,
}

pub struct Server {
    pub state: Arc<Mutex<State>>,
    address: SocketAddr,
    _folder: tempfile::TempDir,
}

impl Server {
    /// It runs until the test's runtime ends.
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join(BUCKET)).unwrap();
        let mut service = S3ServiceBuilder::new(s3s_fs::FileSystem::new(folder.path()).unwrap());
        service.set_auth(SimpleAuth::from_single(KEY, SECRET));
        let (service, state) = (service.build(), Arc::<Mutex<State>>::default());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { state: state.clone(), address: listener.local_addr().unwrap(), _folder: folder };
        let serve = service_fn(move |request| answer(service.clone(), state.clone(), request));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let builder = Builder::new(TokioExecutor::new());
                tokio::spawn(
                    builder.serve_connection(TokioIo::new(socket), serve.clone()).into_owned(),
                );
            }
        });
        server
    }

    pub fn client(&self) -> Arc<dyn ObjectStore> {
        self.client_with(SECRET, Duration::from_secs(120))
    }

    pub fn client_with_wrong_secret(&self) -> Arc<dyn ObjectStore> {
        self.client_with("wrong", Duration::from_secs(120))
    }

    pub fn impatient_client(&self) -> Arc<dyn ObjectStore> {
        self.client_with(SECRET, Duration::from_secs(1))
    }

    fn client_with(&self, secret: &str, timeout: Duration) -> Arc<dyn ObjectStore> {
        let builder = AmazonS3Builder::new()
            .with_endpoint(format!("http://{}", self.address))
            .with_region("local")
            .with_bucket_name(BUCKET)
            .with_access_key_id(KEY)
            .with_secret_access_key(secret)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_client_options(ClientOptions::new().with_allow_http(true).with_timeout(timeout));
        Arc::new(builder.build().unwrap())
    }

    /// The `GET`s and the `HEAD`s since it was last asked.
    pub fn take_counts(&self) -> (usize, usize) {
        let State { gets, heads, .. } = &mut *self.state.lock();
        (std::mem::take(gets), std::mem::take(heads))
    }
}

async fn answer(
    service: S3Service,
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> Result<HttpResponse, HttpError> {
    let fault = {
        let (mut state, is_get) = (state.lock(), request.method() == Method::GET);
        state.gets += usize::from(is_get);
        state.heads += usize::from(request.method() == Method::HEAD);
        state.fault.filter(|_| is_get)
    };
    let mut response = service.call(request.map(Body::from)).await?;
    match fault {
        None => return Ok(response),
        Some(Fault::Silence) => std::future::pending().await,
        Some(Fault::Error) => *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR,
        Some(Fault::CutShort) => {}
        Some(Fault::TooShort) => _ = response.headers_mut().remove(hyper::header::CONTENT_LENGTH),
    }
    // As a stream, whose length the server cannot check against the header before it sends that.
    let body = futures::stream::iter([Ok::<_, std::io::Error>(bytes::Bytes::from("short"))]);
    Ok(response.map(|_| match fault {
        Some(Fault::TooShort) => Body::from("short".to_owned()),
        _ => s3s::dto::StreamingBlob::wrap(body).into(),
    }))
}
