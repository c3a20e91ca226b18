//! The start of a PostgreSQL connection.

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    net::UnixStream,
};

use super::{MAX_MESSAGE_BYTES, Relay, malformed, send};
use crate::backend::dial::Stream;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

const AUTHENTICATION: u8 = b'R';
const ERROR: u8 = b'E';
const READY_FOR_QUERY: u8 = b'Z';

/// Kinds of authentication message.
const ACCEPTED: u8 = 0;
const CLEARTEXT_PASSWORD: u8 = 3;
const SASL_FINAL: u8 = 12;

/// Returns the stream to the server once the login has succeeded or been refused.
pub async fn log_in(
    relay: &Relay,
    driver: &mut UnixStream,
    mut server: Box<dyn Stream>,
) -> sqlx::Result<Box<dyn Stream>> {
    send(&mut server, &SSL_REQUEST).await?;
    match server.read_u8().await? {
        b'S' => server = relay.start_tls(server).await?,
        b'N' => relay.check_may_skip_tls()?,
        _ => return Err(malformed()),
    }
    let startup = read_body(driver).await?;
    send(&mut server, &startup).await?;

    // The driver answers a request for the password even after it has been accepted, so this reads on to the end.
    loop {
        let message = read_message(&mut server).await?;
        let is_answered = match message[..] {
            [AUTHENTICATION, _, _, _, _, 0, 0, 0, ACCEPTED | SASL_FINAL, ..] => false,
            [AUTHENTICATION, _, _, _, _, 0, 0, 0, CLEARTEXT_PASSWORD, ..] => {
                relay.password()?;
                true
            }
            [AUTHENTICATION, ..] => true,
            _ => false,
        };
        send(driver, &message).await?;
        if let [READY_FOR_QUERY | ERROR, ..] = message[..] {
            return Ok(server);
        }
        if is_answered {
            let answer = read_message(driver).await?;
            send(&mut server, &answer).await?;
        }
    }
}

/// A whole message: its type, its length and its contents.
async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> sqlx::Result<Vec<u8>> {
    let mut message = vec![stream.read_u8().await?];
    message.extend(read_body(stream).await?);
    Ok(message)
}

/// A length, which counts its own four bytes, and the contents that follow it.
async fn read_body(stream: &mut (impl AsyncRead + Unpin)) -> sqlx::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if !(4..=MAX_MESSAGE_BYTES).contains(&(length as usize)) {
        return Err(malformed());
    }
    let mut body = length.to_be_bytes().to_vec();
    body.resize(length as usize, 0);
    stream.read_exact(&mut body[4..]).await?;
    Ok(body)
}
