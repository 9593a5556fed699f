//! An HTTP or HTTPS server on loopback that can be told to misbehave.

use super::*;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned, server::WebPkiClientVerifier};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    head: String,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    pub fn is_for_file(&self) -> bool {
        self.target.contains("/files/")
    }
}

#[derive(Clone)]
pub enum Answer {
    File,
    IgnoreRange,
    CutAfter(usize),
    /// Then it holds the connection open until the client goes.
    StallAfter(usize),
    /// The file with no length, and more after it.
    TooMuch,
    Corrupt,
    /// As an object that was uploaded with `Content-Encoding: gzip`. A range is one of the compressed bytes.
    Gzip,
    /// The status line's end with any headers, and a body.
    Raw(String, String),
    /// These bytes of the file, as a 206 with these further headers.
    Part(std::ops::Range<usize>, &'static str),
}

impl Answer {
    pub fn status(status: &str) -> Self {
        Self::Raw(status.into(), String::new())
    }
}

type Script = Box<dyn FnMut(&Request) -> Answer + Send>;

struct Shared {
    folder: PathBuf,
    script: Mutex<Script>,
    requests: Mutex<Vec<Request>>,
    sent: AtomicU64,
}

pub struct Host {
    pub url: String,
    shared: Arc<Shared>,
}

impl Host {
    pub fn serving(folder: &Path) -> Self {
        Self::start(folder, None)
    }

    /// Demands a client certificate.
    pub fn with_private_ca(folder: &Path, device: &Device) -> Self {
        certificates::issue(device);
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let certificate = |name| CertificateDer::from_pem_file(device.path(name)).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate("server/ca.pem")).unwrap();
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let key = PrivateKeyDer::from_pem_file(device.path("server/key.pem")).unwrap();
        Self::start(
            folder,
            Some(
                builder
                    .with_client_cert_verifier(verifier)
                    .with_single_cert(vec![certificate("server/cert.pem")], key)
                    .unwrap()
                    .into(),
            ),
        )
    }

    fn start(folder: &Path, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let script: Script = Box::new(|_| Answer::File);
        let shared = Arc::new(Shared {
            folder: folder.into(),
            script: script.into(),
            requests: Mutex::default(),
            sent: 0.into(),
        });
        let serving = shared.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (shared, tls) = (serving.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => shared.answer(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream)),
                    None => shared.answer(stream),
                });
            }
        });
        Self { url, shared }
    }

    pub fn script(&self, script: impl FnMut(&Request) -> Answer + Send + 'static) {
        *self.shared.script.lock().unwrap() = Box::new(script);
    }

    /// Gives these answers to the next requests for a release's files, and behaves after that.
    pub fn misbehave(&self, answers: impl IntoIterator<Item = Answer>) {
        let mut answers = Vec::from_iter(answers).into_iter();
        self.script(move |request| {
            request.is_for_file().then(|| answers.next()).flatten().unwrap_or(Answer::File)
        });
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub fn file_requests(&self) -> Vec<Request> {
        self.requests().into_iter().filter(Request::is_for_file).collect()
    }

    pub fn bytes_sent(&self) -> u64 {
        self.shared.sent.load(Relaxed)
    }
}

impl Shared {
    fn answer(&self, stream: impl Read + Write) -> Option<()> {
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).ok().filter(|count| *count > 0)?;
        }
        let mut words = head.split(' ').map(String::from);
        let mut request = Request { method: words.next()?, target: words.next()?, head, body: Vec::new() };
        request.body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut request.body).ok()?;
        self.requests.lock().unwrap().push(request.clone());
        let answer = self.script.lock().unwrap()(&request);
        let (status, body) = self.compose(&request, &answer);
        let length = if matches!(answer, Answer::TooMuch) {
            String::new()
        } else {
            format!("\r\nContent-Length: {}", body.len())
        };
        write!(stream.get_mut(), "HTTP/1.1 {status}{length}\r\nConnection: close\r\n\r\n").ok()?;
        let limit =
            if let Answer::CutAfter(limit) | Answer::StallAfter(limit) = answer { limit } else { usize::MAX };
        for piece in body[..limit.min(body.len())].chunks(64 << 10) {
            stream.get_mut().write_all(piece).ok()?;
            self.sent.fetch_add(piece.len() as u64, Relaxed);
        }
        stream.get_mut().flush().ok()?;
        if matches!(answer, Answer::StallAfter(_)) {
            stream.read_to_end(&mut Vec::new()).ok()?;
        }
        Some(())
    }

    fn compose(&self, request: &Request, answer: &Answer) -> (String, Vec<u8>) {
        // A proxy is given the whole URL.
        let url = url::Url::parse("http://host").unwrap().join(&request.target).unwrap();
        let from = request
            .header("range")
            .and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse::<usize>().ok());
        match (answer, std::fs::read(self.folder.join(&url.path()[1..])), from) {
            (Answer::Raw(status, body), ..) => (status.clone(), body.clone().into()),
            (_, Err(_), _) => ("404 Not Found".into(), vec![]),
            (Answer::Part(part, headers), Ok(file), _) => {
                let range = format!("{}-{}/{}", part.start, part.end - 1, file.len());
                (format!("206 Part\r\nContent-Range: bytes {range}{headers}"), file[part.clone()].into())
            }
            (Answer::Gzip, Ok(file), from) => {
                let mut packed = Vec::new();
                flate2::read::GzEncoder::new(&file[..], Default::default()).read_to_end(&mut packed).unwrap();
                let size = packed.len();
                let part = |from| format!("206 Part\r\nContent-Range: bytes {from}-{}/{size}", size - 1);
                let status = from.map_or("200 OK".into(), part);
                (format!("{status}\r\nContent-Encoding: gzip"), packed.split_off(from.unwrap_or(0)))
            }
            (Answer::TooMuch, Ok(file), _) => ("200 OK".into(), file.repeat(2)),
            (Answer::Corrupt, Ok(file), _) => ("200 OK".into(), file.iter().map(|byte| !byte).collect()),
            (Answer::IgnoreRange, Ok(file), _) | (_, Ok(file), None) => {
                ("200 OK\r\nETag: \"1\"".into(), file)
            }
            (_, Ok(file), Some(from)) if from >= file.len() => ("416 Range Not Satisfiable".into(), vec![]),
            (_, Ok(file), Some(from)) => (
                format!(
                    "206 Partial Content\r\nContent-Range: bytes {from}-{}/{}",
                    file.len() - 1,
                    file.len()
                ),
                file[from..].into(),
            ),
        }
    }
}
