// A web app that listens only on 127.0.0.1, and shows what reaches it.

let waiting;
const server = require("node:http").createServer((request, response) => {
  if (request.url === "/stream") {
    waiting = response;
    response.write("first");
  } else if (request.url === "/finish") {
    waiting.end("second");
    response.end();
  } else if (request.url === "/moved") {
    const cookie = "a=1; Domain=example.com; Path=/";
    response.writeHead(302, { location: "http://localhost:3000/there", "set-cookie": cookie }).end();
  } else {
    let bytes = 0;
    request.on("data", (chunk) => {
      bytes += chunk.length;
    });
    request.on("end", () => response.end(JSON.stringify({ ...request.headers, url: request.url, bytes })));
  }
});
server.on("upgrade", (_, socket) => {
  socket.write("HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n");
  socket.pipe(socket);
});
server.listen(3000, "127.0.0.1");
