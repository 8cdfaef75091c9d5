# cmake -DFILES=LIST -DVERSION=X.Y.Z -DOUTPUT=FILE -P version_text.cmake: defines version_text() of orders.h.
foreach(file IN LISTS FILES)
  file(SHA256 ${file} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
string(SUBSTRING ${digest} 0 12 digest)

file(WRITE ${OUTPUT} "#include <string>
namespace lockstep {
std::string version_text() { return \"${VERSION} (sources ${digest})\"; }
}
")
