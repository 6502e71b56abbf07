# Bare-metal firmware for QEMU's Cortex-M4 board that names the sounds in a WAV file. See docs/audio.md.
cmake_minimum_required(VERSION 3.13)
project(hearing C)

set(MODEL_DIR "" CACHE PATH "The folder that hearing.grs wrote")
set(BOARD "${CMAKE_CURRENT_SOURCE_DIR}/../firmware")
include("${MODEL_DIR}/model.cmake")

add_executable(hearing main.c "${BOARD}/startup.c")
target_link_libraries(hearing PRIVATE model)
target_link_options(hearing PRIVATE -nostartfiles --specs=rdimon.specs -T "${BOARD}/board.ld")
