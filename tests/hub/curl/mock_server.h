#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace lockstep::test {

struct MockRequest {
  std::string target;
  std::string authorization;
  std::string range;
};

struct MockReply {
  int status = 200;
  std::string body;
  std::string headers;                   // each ended by "\r\n"
  size_t cut_after = std::string::npos;  // bytes of the body, when the connection is to break
};

// An HTTP server on a free port of the loopback interface. It serves one request per connection.
class MockServer {
 public:
  explicit MockServer(std::function<MockReply(const MockRequest&)> handler);
  ~MockServer();

  const std::string& url() const { return url_; }
  std::vector<MockRequest> take_requests();

 private:
  void serve(int connection);

  std::function<MockReply(const MockRequest&)> handler_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<MockRequest> requests_;
  std::thread thread_;
};

}  // namespace lockstep::test
