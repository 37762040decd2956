//! An S3 server on loopback, which counts its reads, and can fail them or slow them down.
//!
//! The tests and benchmarks of DataFusion and Ballista use this file too.

use hyper::header::{CONTENT_LENGTH, CONTENT_RANGE};
use hyper::{Method, Request, StatusCode, body::Incoming, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use object_store::{ClientOptions, ObjectStore, RetryConfig, aws::AmazonS3Builder};
use parking_lot::Mutex;
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{Body, HttpError, HttpResponse, auth::SimpleAuth};
use std::path::{Path, PathBuf};
use std::{fs::File, net::SocketAddr, os::unix::fs::FileExt, sync::Arc, time::Duration};
use tokio::{net::TcpListener, sync::RwLock, time::Instant};

/// What a slow server takes for each request, and for each byte on the one link that all replies share.
pub const ROUND_TRIP: Duration = Duration::from_millis(30);
const NANOS_PER_BYTE: u64 = 10;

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
    /// In the replies to `GET`s of objects.
    pub bytes: u64,
    pub fault: Option<Fault>,
    pub is_slow: bool,
    /// Whether it refuses every `HEAD`, as for a URL that is signed for `GET`.
    pub refuses_heads: bool,
    link_free_at: Option<Instant>,
}

impl State {
    /// Counts a reply, and says when it arrives if the server is slow.
    fn send(&mut self, bytes: u64) -> Option<Instant> {
        self.bytes += bytes;
        let earliest = self.is_slow.then(|| Instant::now() + ROUND_TRIP)?;
        if bytes == 0 {
            return Some(earliest);
        }
        let start = self.link_free_at.map_or(earliest, |free_at| free_at.max(earliest));
        Some(*self.link_free_at.insert(start + Duration::from_nanos(bytes * NANOS_PER_BYTE)))
    }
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
        let objects = Arc::new(RwLock::new(folder.path().to_owned()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { state: state.clone(), address: listener.local_addr().unwrap(), _folder: folder };
        let serve = service_fn(move |request| {
            answer(service.clone(), state.clone(), objects.clone(), request)
        });
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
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

    /// The variables with which another process reaches it.
    pub fn environment(&self) -> [(&'static str, String); 5] {
        [
            ("AWS_ENDPOINT", format!("http://{}", self.address)),
            ("AWS_REGION", "local".into()),
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
            ("AWS_ALLOW_HTTP", "true".into()),
        ]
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

    /// The bytes of objects that it has sent since it was last asked.
    pub fn take_bytes(&self) -> u64 {
        std::mem::take(&mut self.state.lock().bytes)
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
    folder: Arc<RwLock<PathBuf>>,
    request: Request<Incoming>,
) -> Result<HttpResponse, HttpError> {
    let fault = {
        let (mut state, is_get) = (state.lock(), request.method() == Method::GET);
        state.gets += usize::from(is_get);
        state.heads += usize::from(request.method() == Method::HEAD);
        state.fault.filter(|_| is_get)
    };
    let is_head = request.method() == Method::HEAD;
    let is_get_of_object = request.method() == Method::GET && request.uri().query().is_none();
    // S3 replaces an object and its ETag at one moment, which `s3s-fs` does not.
    let mut response = if request.method().is_safe() {
        let folder = folder.read().await;
        let file = folder.join(request.uri().path().trim_start_matches('/'));
        let mut response = service.call(request.map(Body::from)).await?;
        // S3 has no folders, and `s3s-fs` fails on one.
        if is_head && file.is_dir() {
            *response.status_mut() = StatusCode::NOT_FOUND;
        }
        if state.lock().is_slow { with_range_read_at_once(response, &file) } else { response }
    } else {
        let _folder = folder.write().await;
        service.call(request.map(Body::from)).await?
    };
    if is_head && state.lock().refuses_heads {
        *response.status_mut() = StatusCode::FORBIDDEN;
    }
    let length = response.headers().get(CONTENT_LENGTH).filter(|_| is_get_of_object);
    let arrival = state.lock().send(length.map_or(0, |it| it.to_str().unwrap().parse().unwrap()));
    if let Some(arrival) = arrival {
        tokio::time::sleep_until(arrival).await;
    }
    match fault {
        None => return Ok(response),
        Some(Fault::Silence) => std::future::pending().await,
        Some(Fault::Error) => *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR,
        Some(Fault::CutShort) => {}
        Some(Fault::TooShort) => _ = response.headers_mut().remove(CONTENT_LENGTH),
    }
    // As a stream, whose length the server cannot check against the header before it sends that.
    let body = futures::stream::iter([Ok::<_, std::io::Error>(bytes::Bytes::from("short"))]);
    Ok(response.map(|_| match fault {
        Some(Fault::TooShort) => Body::from("short".to_owned()),
        _ => s3s::dto::StreamingBlob::wrap(body).into(),
    }))
}

/// `s3s-fs` reads 4 KiB at a time on another thread, which would take a core from the client that is being timed.
fn with_range_read_at_once(response: HttpResponse, file: &Path) -> HttpResponse {
    let Some(range) = response.headers().get(CONTENT_RANGE) else { return response };
    let mut numbers =
        range.to_str().unwrap().split([' ', '-', '/']).filter_map(|it| it.parse::<u64>().ok());
    let (first, last) = (numbers.next().unwrap(), numbers.next().unwrap());
    let mut bytes = vec![0; (last + 1 - first) as usize];
    File::open(file).unwrap().read_exact_at(&mut bytes, first).unwrap();
    response.map(|_| bytes.into())
}
