#include "hub/curl/mock_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"

namespace lockstep::test {
namespace {

std::string text_between(const std::string& text, const std::string& before, const std::string& after) {
  const size_t found = text.find(before);
  if (found == std::string::npos) return {};
  const size_t begin = found + before.size();
  return text.substr(begin, text.find(after, begin) - begin);
}

}  // namespace

MockServer::MockServer(std::function<MockReply(const MockRequest&)> handler)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener_, generic, size) != 0 || listen(listener_, 8) != 0 || getsockname(listener_, generic, &size) != 0) {
    fail_with_errno("cannot listen on the loopback interface");
  }
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection; (connection = accept(listener_, nullptr, nullptr)) >= 0; close(connection)) serve(connection);
  });
}

MockServer::~MockServer() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

std::vector<MockRequest> MockServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void MockServer::serve(int connection) {
  std::string head;
  for (char c; !head.ends_with("\r\n\r\n") && read(connection, &c, 1) == 1;) head += c;
  const std::lock_guard lock(mutex_);
  requests_.push_back({.target = text_between(head, "GET ", " "),
                       .authorization = text_between(head, "Authorization: ", "\r\n"),
                       .range = text_between(head, "Range: bytes=", "\r\n")});
  const MockReply reply = handler_(requests_.back());
  const std::string bytes = "HTTP/1.1 " + std::to_string(reply.status) + " Mock\r\nConnection: close\r\n" +
                            reply.headers + "Content-Length: " + std::to_string(reply.body.size()) + "\r\n\r\n" +
                            reply.body.substr(0, reply.cut_after);
  send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

}  // namespace lockstep::test
