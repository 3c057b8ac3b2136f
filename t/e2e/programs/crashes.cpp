// Dies of an exception that the standard library throws and nobody catches.
#include <vector>

int main(int argc, char** /*argv*/) {
  const std::vector<int> cells(1);
  return cells.at(argc);  // at: throws
}
