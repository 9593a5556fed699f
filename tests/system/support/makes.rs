//! Starts each make of broker, listening on loopback alone. `tests/brokers/run` installs those that CI lacks.

use super::broker::{await_port, free_port};
use super::*;
use std::process::Stdio;

#[derive(Clone, Copy)]
pub enum Make {
    Mosquitto,
    Nats,
    RabbitMq,
    Aedes,
}

const AEDES: &str = "require('aedes').Aedes.createBroker().then(broker =>
    require('net').createServer({noDelay: true}, broker.handle).listen(Number(process.argv[1]), '127.0.0.1'))";

/// A program that Debian may keep in /usr/sbin.
pub fn server(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap())).current_dir(folder);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

pub fn spawn(command: &mut Command) -> Process {
    Process(
        command
            .spawn()
            .unwrap_or_else(|_| panic!("{:?} is missing; run `make tools`", command.get_program())),
    )
}

impl Make {
    /// The broker, and any process that it needs beside it.
    pub(super) fn start(self, port: u16, settings: &str, folder: &Path) -> (Process, Option<Process>) {
        let configured = |program, listener: String| {
            write(&folder.join("broker.conf"), format!("{listener}\n{settings}\n"));
            spawn(server(program, folder).args(["-c", "broker.conf"]))
        };
        let broker = match self {
            Self::Mosquitto => configured("mosquitto", format!("listener {port} 127.0.0.1")),
            Self::Nats => configured(
                "nats-server",
                format!(
                    "server_name: test\nlisten: '127.0.0.1:-1'\njetstream {{ store_dir: '{}' }}\n\
                     mqtt {{ listen: '127.0.0.1:{port}' }}",
                    folder.display()
                ),
            ),
            Self::Aedes => {
                spawn(server("node", folder).env("NODE_PATH", tool("aedes-1.2.0/node_modules")).args([
                    "-e",
                    AEDES,
                    &port.to_string(),
                ]))
            }
            Self::RabbitMq => return rabbitmq(port, settings, folder),
        };
        (broker, None)
    }
}

/// Erlang's port mapper is started here, since it would otherwise outlive the test.
fn rabbitmq(port: u16, settings: &str, folder: &Path) -> (Process, Option<Process>) {
    let (home, mapper_port) = (tool("rabbitmq-server-4.2.5"), free_port());
    let program = |path| server(home.join(path).to_str().unwrap(), folder);
    let mapper =
        spawn(program("bin/epmd").args(["-address", "127.0.0.1", "-port", &mapper_port.to_string()]));
    await_port(mapper_port);
    let listeners = format!(
        "listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1"
    );
    write(&folder.join("rabbitmq.conf"), format!("{listeners}\n{settings}\n"));
    write(&folder.join("plugins"), "[rabbitmq_mqtt].");
    let mut rabbit = program("lib/rabbitmq/sbin/rabbitmq-server");
    let places = [
        ("CONFIG_FILE", "rabbitmq.conf"),
        ("ENABLED_PLUGINS_FILE", "plugins"),
        ("MNESIA_BASE", "data"),
        ("LOG_BASE", "log"),
    ];
    rabbit
        .envs(places.map(|(name, path)| (format!("RABBITMQ_{name}"), folder.join(path))))
        .env("HOME", folder)
        .envs([
            ("PATH", format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap())),
            ("ERL_EPMD_PORT", mapper_port.to_string()),
            ("RABBITMQ_DIST_PORT", free_port().to_string()),
            ("RABBITMQ_NODENAME", "test@localhost".into()),
            // With this, the script becomes the broker's process instead of its parent.
            ("RABBITMQ_ALLOW_INPUT", "true".into()),
            ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-noinput -start_epmd false +sbwt none".into()),
        ]);
    (spawn(&mut rabbit), Some(mapper))
}
