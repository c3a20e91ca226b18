//! Servers on loopback that are not what a lock takes them for.

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::oneshot,
    task::JoinHandle,
};

use crate::harness::block_on;

/// A real server under another address. Stops listening when dropped.
pub struct Front {
    pub port: u16,
    task: JoinHandle<()>,
}

/// Takes one connection, plays its script whatever the client says, and keeps what it hears.
pub struct Scripted {
    pub port: u16,
    heard: oneshot::Receiver<Vec<u8>>,
}

impl Front {
    /// Listens on `host`, and replaces `ignored` with spaces in whatever clients send.
    pub fn start(host: &str, server_port: u16, ignored: Option<&'static str>) -> Self {
        block_on(async {
            let listener = TcpListener::bind((host, 0)).await.unwrap();
            let port = listener.local_addr().unwrap().port();
            let task = tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(forward(client, server_port, ignored));
                }
            });
            Self { port, task }
        })
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Scripted {
    /// Sends each message in turn, and waits for an answer to it. A client that speaks first needs an empty one.
    pub fn start(script: Vec<Vec<u8>>) -> Self {
        block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let port = listener.local_addr().unwrap().port();
            let (sender, heard) = oneshot::channel();
            tokio::spawn(async move {
                let (mut client, _) = listener.accept().await.unwrap();
                drop(listener);
                let mut heard = Vec::with_capacity(1 << 16);
                for message in script {
                    if client.write_all(&message).await.is_err() || client.read_buf(&mut heard).await.is_err() {
                        break;
                    }
                }
                _ = sender.send(heard);
            });
            Self { port, heard }
        })
    }

    pub fn heard(self) -> String {
        String::from_utf8_lossy(&block_on(self.heard).unwrap()).into_owned()
    }
}

/// Each request is small and written at once, so on loopback one read has all of it.
async fn forward(mut client: TcpStream, server_port: u16, ignored: Option<&str>) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let requests = async {
        loop {
            let mut request = Vec::with_capacity(1 << 16);
            if from_client.read_buf(&mut request).await? == 0 {
                return Ok(());
            }
            if let Some(ignored) = ignored {
                blank_out(&mut request, ignored.as_bytes());
            }
            to_server.write_all(&request).await?;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = io::copy(&mut from_server, &mut to_client) => ended.map(drop),
    }
}

fn blank_out(request: &mut [u8], words: &[u8]) {
    while let Some(at) = request.windows(words.len()).position(|window| window == words) {
        request[at..at + words.len()].fill(b' ');
    }
}
