//! What can stand between a client and its broker: a cable that can be cut, nginx, and a proxy.

use super::broker::{await_port, free_port};
use super::makes::{Make, server, spawn};
use super::*;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// Passes bytes on to another loopback port.
pub struct Cable {
    pub port: u16,
    /// The open connections, or `None` while it is cut.
    streams: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Cable {
    pub fn to(target: u16) -> Self {
        let (listener, streams) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Some(Vec::new()))));
        let cable = Self { port: listener.local_addr().unwrap().port(), streams: streams.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut streams = streams.lock().unwrap();
                let Some(streams) = streams.as_mut() else { continue };
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
                    });
                }
                streams.push(client);
            }
        });
        cable
    }

    pub fn cut(&self) {
        let streams = self.streams.lock().unwrap().take();
        streams.into_iter().flatten().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn mend(&self) {
        *self.streams.lock().unwrap() = Some(Vec::new());
    }
}

/// A site that lets only HTTPS out, through tinyproxy. nginx ends TLS, in front of NATS's WebSocket port.
pub struct Gateway {
    pub proxy_port: u16,
    pub url: String,
    folder: PathBuf,
    _processes: [Process; 2],
}

impl Gateway {
    /// Its files go into the folder of `home`. nginx drops a connection that is silent for `idle_limit`.
    pub fn start(home: &Device, idle_limit: &str) -> (Self, Broker) {
        let [inner, outer, proxy_port] = [(); 3].map(|()| free_port());
        let broker =
            Broker::of(Make::Nats, format!("websocket {{ listen: '127.0.0.1:{inner}', no_tls: true }}"));
        certificates::issue(home);
        let folder = home.path("server");
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let site = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1000; }}
            http {{ access_log off; {}
                server {{
                    listen 127.0.0.1:{outer} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                    location /mqtt {{
                        proxy_pass http://127.0.0.1:{inner}; proxy_http_version 1.1; proxy_read_timeout {idle_limit};
                        proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
                    }}
                }}
            }}",
            temporary.concat()
        );
        write(&folder.join("nginx.conf"), site);
        let rules = format!(
            "Listen 127.0.0.1\nPort {proxy_port}\nConnectPort {outer}\nMaxClients 300\nBasicAuth site sesame\n\
             LogFile \"{}/proxy.log\"\n",
            folder.display()
        );
        write(&folder.join("proxy.conf"), rules);
        let _processes = [
            spawn(server("nginx", &folder).args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&folder)),
            spawn(server("tinyproxy", &folder).args(["-d", "-c", "proxy.conf"])),
        ];
        [inner, outer, proxy_port].into_iter().for_each(await_port);
        // The certificate is for 127.0.0.1, which tests exempt from proxies unless they say otherwise.
        (Self { proxy_port, url: format!("wss://127.0.0.1:{outer}/mqtt"), folder, _processes }, broker)
    }

    /// Without any proxy.
    pub fn config(&self) -> String {
        format!("mqtt.url = '{}'\nmqtt.tls.ca_file = '{}/ca.pem'", self.url, self.folder.display())
    }

    pub fn proxy_at(port: u16) -> String {
        format!("http://site:sesame@127.0.0.1:{port}")
    }

    pub fn tunnels(&self) -> usize {
        read(self.folder.join("proxy.log")).matches("Established connection").count()
    }
}
