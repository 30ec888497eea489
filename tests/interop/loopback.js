// Keeps a server that names no host on loopback, and has it say where it listens.
import { Server } from "node:net";

const listen = Server.prototype.listen;
const say = console.log;
console.log = () => {};
Server.prototype.listen = function (port) {
  return listen.call(this, Number(port), "127.0.0.1", () => say(`listening on 127.0.0.1:${this.address().port}`));
};
