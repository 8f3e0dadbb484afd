<View>
  <Labels name="label" toName="video">
    $labels
  </Labels>
  <Video name="video" value="$$video" frameRate="25"/>
  <VideoRectangle name="box" toName="video"/>
</View>
