# Bare-metal firmware for QEMU's Cortex-M4 board, around a model compiled with --self-test. See docs/firmware.md.
cmake_minimum_required(VERSION 3.13)
project(firmware C)

set(MODEL_DIR "" CACHE PATH "The folder that graphrewrite compile wrote")
include("${MODEL_DIR}/model.cmake")
target_compile_definitions(model PUBLIC MODEL_PROFILE PRIVATE MODEL_WEIGHTS_SECTION=".weights")

add_executable(firmware main.c startup.c)
target_link_libraries(firmware PRIVATE model)
target_link_options(firmware PRIVATE -nostartfiles --specs=rdimon.specs -T "${CMAKE_CURRENT_SOURCE_DIR}/board.ld")
