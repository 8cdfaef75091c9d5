#pragma once

#include <gmock/gmock.h>

#include "base/error.h"

// The statement must throw an Error whose message holds the text.
#define EXPECT_ERROR(statement, text) \
  EXPECT_THAT([&] { statement; }, ::testing::ThrowsMessage<::lockstep::Error>(::testing::HasSubstr(text)))
